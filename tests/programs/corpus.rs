//! The chemistry and learning programs against their expected results.

use std::path::{Path, PathBuf};

use goalc::tensor::{Device, Engine, Evaluation, Inputs, Program, ReadOptions, Tensor};
use serde_json::Value;

use crate::corpus_folder::corpus;
use crate::{eval_on_ranks, mpirun, own_file, rank_counts};

fn expected(folder: &Path) -> Value {
    serde_json::from_str(&std::fs::read_to_string(folder.join("expected.json")).unwrap()).unwrap()
}

fn program(name: &str, outputs: &[&str]) -> Program {
    Program::read(&own_file(&format!("ein/{name}.ein"))).unwrap().with_outputs(outputs).unwrap()
}

fn names(results: &Value) -> Vec<&str> {
    results.as_object().unwrap().keys().map(String::as_str).collect()
}

/// `exact` names the results whose entries and sums admit no rounding.
fn compare(results: &Evaluation, expected: &Value, tolerance: f64, exact: &[&str]) {
    compare_each(results.iter(), expected, tolerance, exact);
}

fn compare_each<'a>(
    results: impl Iterator<Item = (&'a str, &'a Tensor)>,
    expected: &Value,
    tolerance: f64,
    exact: &[&str],
) {
    for (name, tensor) in results {
        let (wanted, summary) = (&expected[name], tensor.summary());
        let scale = wanted.as_f64().or(wanted["norm"].as_f64()).unwrap().abs();
        let close = |what: &str, got: f64, wanted: &Value, tolerance: f64| {
            assert!(
                (got - wanted.as_f64().unwrap()).abs() <= tolerance * scale,
                "{what} of {name}: {got}, not {wanted}"
            );
        };
        if wanted.is_number() {
            close("the value", summary.sum.re, wanted, tolerance);
            continue;
        }
        let strict = if exact.contains(&name) { 0.0 } else { tolerance };
        assert!(!exact.contains(&name) || wanted["nnz"] == summary.nnz, "{name} has {} nonzeros", summary.nnz);
        assert_eq!(Value::from(summary.shape), wanted["shape"], "{name}");
        close("the sum", summary.sum.re, &wanted["sum"], strict);
        close("the norm", summary.norm, &wanted["norm"], tolerance);
        let (indices, values) = tensor.to_coordinates::<f64>().unwrap();
        let weight = |entry: usize| {
            (1..).zip(&indices).map(|(mode, at)| ((mode * (at[entry] + 1)) as f64).cos()).product::<f64>()
        };
        close(
            "the probe",
            values.iter().enumerate().map(|(entry, value)| value * weight(entry)).sum(),
            &wanted["probe"],
            tolerance,
        );
        for (place, sample) in wanted["samples"].as_object().unwrap() {
            let positions = place.split(' ').map(|position| position.parse::<u64>().unwrap()).enumerate();
            let entry = positions.fold(tensor.clone(), |part, (mode, at)| part.slice(mode, at - 1..at).unwrap());
            close(place, entry.sum().re, sample, strict);
        }
    }
}

/// On the GPU alone, in little of its memory, and on ranks that share it.
fn compare_on_gpu(program: &Program, inputs: &Inputs, expected: &Value, tolerance: f64, exact: &[&str]) {
    let engine = Engine::new().device(Device::Cuda);
    for engine in [engine.clone(), engine.clone().fuse(false), engine.clone().memory(96 << 20)] {
        compare(&engine.eval(program, inputs).unwrap(), expected, tolerance, exact);
    }
    for ranks in [2, 4] {
        compare(&eval_on_ranks(ranks, &engine, program, inputs).unwrap(), expected, tolerance, exact);
    }
}

/// Runs `goalc eval` under `mpirun`, and compares the files that it writes.
fn compare_on_mpi(
    counts: &[usize],
    source: &str,
    arguments: &[String],
    expected: &Value,
    tolerance: f64,
    exact: &[&str],
) {
    for &ranks in counts.iter().filter(|_| cfg!(feature = "mpi")) {
        let (folder, outputs) = (tempfile::tempdir().unwrap(), names(expected));
        let mut command = mpirun(ranks);
        command.arg("eval").arg(own_file(&format!("ein/{source}.ein")));
        command.args(arguments).current_dir(folder.path());
        let run = command.args(outputs.iter().map(|name| format!("--output={name}={name}.gtn"))).output().unwrap();
        assert!(run.status.success(), "{ranks} ranks: {}", String::from_utf8_lossy(&run.stderr));
        let read = |name: &&str| Tensor::read(folder.path().join(format!("{name}.gtn"))).unwrap();
        let results = Vec::from_iter(outputs.iter().map(read));
        compare_each(outputs.into_iter().zip(&results), expected, tolerance, exact);
    }
}

fn molecule(folder: &Path, program: &Program) -> Inputs {
    let read = |name: &str| (name.to_owned(), ReadOptions::new().read(folder.join(format!("{name}.tns.gz"))).unwrap());
    Inputs::assemble(program, program.inputs().into_iter().map(read).collect()).unwrap()
}

fn small_molecule(device: Device) {
    let folder = corpus("chemistry/small");
    let expected = &expected(&folder)["results"];
    let all = program("chemistry", &names(expected));
    let inputs = molecule(&folder, &all);
    let mut arguments = vec![format!("--inputs={}", folder.display())];
    if device == Device::Cuda {
        compare_on_gpu(&all, &inputs, expected, 1e-8, &[]);
        arguments.push("--device=cuda".to_owned());
        return compare_on_mpi(&[2, 4], "chemistry", &arguments, expected, 1e-8, &[]);
    }
    for engine in [Engine::new(), Engine::new().fuse(false), Engine::new().memory(48 << 20)] {
        compare(&engine.eval(&all, &inputs).unwrap(), expected, 1e-8, &[]);
    }
    // On 6 ranks, some have no tile of a product.
    for ranks in rank_counts(&[6]) {
        compare(&eval_on_ranks(ranks, &Engine::new().memory(48 << 20), &all, &inputs).unwrap(), expected, 1e-8, &[]);
    }
    compare_on_mpi(&rank_counts(&[3]), "chemistry", &arguments, expected, 1e-8, &[]);
    for name in names(expected) {
        compare(&Engine::new().eval(&program("chemistry", &[name]), &inputs).unwrap(), expected, 1e-8, &[]);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn masks_save_work_on_the_medium_molecule() {
    let folder = corpus("chemistry/medium");
    let expected = &expected(&folder)["results"];
    let inputs = molecule(&folder, &program("chemistry", &names(expected)));
    let engine = Engine::new().memory(1 << 30);
    let work = |name: &str| {
        let results = engine.eval(&program("chemistry", &[name]), &inputs).unwrap();
        compare(&results, expected, 1e-8, &[]);
        results.multiply_adds() as f64
    };
    assert!(work("Em") <= 0.2 * work("E"));
    // The pair energies take too long for a test, so their plans stand for them.
    let planned = |name: &str| engine.plan(&program("chemistry", &[name]), &inputs).unwrap().multiply_adds();
    assert!(planned("Enear") <= 0.35 * planned("Elaplace"));
    assert!(engine.plan(&program("chemistry", &names(expected)), &inputs).unwrap().peak_bytes() < 1 << 30);
}

fn factor(seed: u64, rows: u64, columns: u64) -> Tensor {
    let value = |i: u64, r: u64| (((seed * i * i + 7 * i * r + 3 * r * r + i + seed) % 251) as f64 - 125.0) / 128.0;
    Tensor::from_dense(&[rows, columns], (1..=rows).flat_map(|i| (1..=columns).map(move |r| value(i, r))).collect())
        .unwrap()
}

/// Files by input name, the rows and columns of the dense factors in the order of their seeds, and a sample of MPI jobs.
fn learning(
    device: Device,
    case: &str,
    source: &str,
    files: &[(&str, &str)],
    factors: &[(&str, u64, u64)],
    jobs: &[usize],
) {
    let folder = corpus("learning");
    let expected = &expected(&folder)[case];
    let all = program(source, &names(expected));
    let (scratch, mut paths) = (tempfile::tempdir().unwrap(), Vec::new());
    paths.extend(files.iter().map(|&(name, file)| (name, folder.join(file))));
    for (seed, &(name, rows, columns)) in (1..).zip(factors) {
        let path = scratch.path().join(format!("{name}.npy"));
        factor(seed, rows, columns).write(&path).unwrap();
        paths.push((name, path));
    }
    let read = |(name, path): &(&str, PathBuf)| (name.to_string(), ReadOptions::new().read(path).unwrap());
    let inputs = Inputs::assemble(&all, paths.iter().map(read).collect()).unwrap();
    let exact: Vec<&str> = names(expected).into_iter().filter(|name| !["Gcn", "Square"].contains(name)).collect();
    let mut arguments = Vec::from_iter(paths.iter().map(|(name, path)| format!("{name}={}", path.display())));
    if device == Device::Cuda {
        compare_on_gpu(&all, &inputs, expected, 1e-10, &exact);
        arguments.push("--device=cuda".to_owned());
        return compare_on_mpi(&[2, 4], source, &arguments, expected, 1e-10, &exact);
    }
    for engine in [Engine::new(), Engine::new().fuse(false)] {
        compare(&engine.eval(&all, &inputs).unwrap(), expected, 1e-10, &exact);
    }
    for ranks in rank_counts(&[2, 9]) {
        compare(&eval_on_ranks(ranks, &Engine::new(), &all, &inputs).unwrap(), expected, 1e-10, &exact);
    }
    compare_on_mpi(&rank_counts(jobs), source, &arguments, expected, 1e-10, &exact);
    for name in names(expected) {
        compare(&Engine::new().eval(&program(source, &[name]), &inputs).unwrap(), expected, 1e-10, &exact);
    }
}

fn knowledge_graphs(device: Device) {
    for (case, n, relations, jobs) in [("kinship", 104, 25, &[2][..]), ("wn18rr", 40943, 11, &[])] {
        let factors = [("A", n, 16), ("B", relations, 16), ("C", n, 16), ("U", n, 6), ("V", relations, 4), ("W", n, 5)];
        learning(device, case, "knowledge", &[("T", &format!("{case}.tns.gz"))], &factors, jobs);
    }
}

fn graphs_and_matrices(device: Device) {
    let files = [("A", "cora_graph.mtx.gz"), ("X", "cora_words.mtx.gz")];
    learning(device, "cora", "cora", &files, &[("U", 2708, 16), ("V", 2708, 16), ("W", 1433, 16)], &[5]);
    learning(device, "karate", "karate", &[("A", "karate.mtx.gz")], &[], &[]);
    learning(device, "bcsstk13", "bcsstk13", &[("K", "bcsstk13.mtx.gz")], &[], &[]);
}

mod cpu {
    use goalc::tensor::Device;

    #[test]
    #[ignore = "needs the corpus"]
    fn small_molecule() {
        super::small_molecule(Device::Cpu);
    }

    #[test]
    #[ignore = "needs the corpus"]
    fn knowledge_graphs() {
        super::knowledge_graphs(Device::Cpu);
    }

    #[test]
    #[ignore = "needs the corpus"]
    fn graphs_and_matrices() {
        super::graphs_and_matrices(Device::Cpu);
    }
}

mod gpu {
    use goalc::tensor::Device;

    #[test]
    #[ignore = "needs the corpus and a GPU"]
    fn small_molecule() {
        super::small_molecule(Device::Cuda);
    }

    #[test]
    #[ignore = "needs the corpus and a GPU"]
    fn knowledge_graphs() {
        super::knowledge_graphs(Device::Cuda);
    }

    #[test]
    #[ignore = "needs the corpus and a GPU"]
    fn graphs_and_matrices() {
        super::graphs_and_matrices(Device::Cuda);
    }
}
