//! Programs on tensors with blocks and symmetry, and the algebra that the planner does on them.

use std::path::{Path, PathBuf};

use goalc::tensor::{Context, DType, Engine, Evaluation, Form, Inputs, Norm, Plan, Program, ReadOptions, Tensor};

use crate::corpus_folder::corpus;
use crate::naive::{Case, Kind};
use crate::random::check;
use crate::{advised_limit, elements, eval_on_ranks, mpirun, own_file, random_tensor, rank_counts};

fn cases(count: u64) -> impl Iterator<Item = (u64, Case, Program)> {
    (0..std::env::var("GOALC_CASES").map_or(count, |count| count.parse().unwrap())).map(|seed| {
        let case = Case::of_kind(seed, Kind::Structured);
        let program = Program::parse(&case.text).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        (seed, case, program)
    })
}

fn example_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("examples/coupled_cluster/{name}.ein"))
}

fn example(name: &str) -> Program {
    Program::read(&example_file(name)).unwrap()
}

/// `T[i,j,a,b] - T[j,i,a,b] - T[i,j,b,a] + T[j,i,b,a]`, as a dense tensor.
fn antisymmetric(shape: &[u64], seed: u64) -> Tensor {
    let program = Program::parse("R[i,j,a,b] = T[i,j,a,b] - T[j,i,a,b] - T[i,j,b,a] + T[j,i,b,a]").unwrap();
    Engine::new().eval(&program, Inputs::new().with("T", random_tensor(shape, 1.0, seed))).unwrap()["R"].clone()
}

fn assert_close(got: &Tensor, wanted: &Tensor) {
    let cx = Context::new();
    let error = cx.add(got, &cx.scale(wanted, -1.0).unwrap()).unwrap().norm(Norm::Max);
    assert!(error <= 1e-12 * wanted.norm(Norm::Max), "{got:?} is off by {error}");
}

#[test]
fn random_programs_agree_with_the_naive_interpreter() {
    let mut explanations = String::new();
    for (seed, case, program) in cases(100) {
        explanations += &check(seed, &case, Engine::new().eval(&program, &case.inputs));
    }
    let counts = [" tiled, ", "] = -["].map(|text| explanations.matches(text).count());
    assert!(counts[0] > 40 && counts[1] > 3, "only {counts:?} steps are tiled, and antisymmetric");
}

#[test]
fn random_programs_agree_in_little_memory_and_in_tiny_pieces() {
    let mut looped = 0;
    for (seed, case, program) in cases(20) {
        let refusal = Engine::new().memory(1).plan(&program, &case.inputs).err();
        let limited = Engine::new().memory(refusal.map_or(1, |refusal| advised_limit(&refusal)));
        let in_pieces = Engine::new().max_elements(50).plan(&program, &case.inputs).ok();
        let read_back = in_pieces.map(|plan| {
            let read_back = Plan::from_json(&plan.to_json()).unwrap();
            assert_eq!(read_back.to_string(), plan.to_string(), "seed {seed}");
            read_back
        });
        let runs = read_back.map(|plan| Engine::new().run(&plan, &case.inputs));
        for results in runs.into_iter().chain([limited.eval(&program, &case.inputs)]) {
            let explanation = check(seed, &case, results);
            looped += usize::from(explanation.contains(" for ") && explanation.contains(" tiled, "));
        }
    }
    assert!(looped > 1, "only {looped} runs had loops over tiles");
}

#[test]
fn random_programs_agree_on_1_to_4_ranks() {
    for (seed, case, program) in cases(12) {
        check(seed, &case, eval_on_ranks(1 + seed as usize % 4, &Engine::new(), &program, &case.inputs));
    }
}

#[test]
#[ignore = "needs the corpus"]
fn coupled_cluster_gives_the_answers_of_pyscf() {
    let folder = corpus("coupled-cluster/water-631g");
    let expected: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    for (name, outputs) in [
        ("ccsd_spin_orbital", &["ecc", "t1new", "t2new"][..]),
        ("rccsd", &["ecc", "t1new", "t2new"]),
        ("triples", &["et"]),
    ] {
        let program = example(name).with_outputs(outputs).unwrap();
        let read = |input: &str| {
            (input.to_owned(), ReadOptions::new().read(folder.join(format!("{name}/{input}.npy"))).unwrap())
        };
        let inputs = Inputs::assemble(&program, program.inputs().into_iter().map(read).collect()).unwrap();
        let compare = |results: Evaluation| {
            for (output, tensor) in results.iter() {
                let (key, got) = match tensor.order() {
                    0 => (output.to_owned(), tensor.sum().re),
                    _ => (format!("{output}_norm"), tensor.norm(Norm::Frobenius)),
                };
                assert!((got / expected[name][&key].as_f64().unwrap() - 1.0).abs() < 1e-9, "{key} of {name} is {got}");
            }
            results
        };
        let results = compare(Engine::new().eval(&program, &inputs).unwrap());
        assert!(results.get("t2new").is_none_or(|t2| t2.symmetry().to_string() == "ijkl = jilk"));
        for ranks in rank_counts(&[3]) {
            for engine in [Engine::new(), Engine::new().memory(16 << 20)] {
                compare(eval_on_ranks(ranks, &engine, &program, &inputs).unwrap());
            }
        }
        for ranks in rank_counts(&[2]).into_iter().filter(|_| cfg!(feature = "mpi")) {
            let mut command = mpirun(ranks);
            command.arg("eval").arg(example_file(name)).arg("--inputs").arg(folder.join(name));
            command.args(["--memory=16MiB", "--json"]).args(outputs.iter().map(|output| format!("--output={output}")));
            let run = command.output().unwrap();
            assert!(run.status.success(), "{ranks} ranks: {}", String::from_utf8_lossy(&run.stderr));
            let report: serde_json::Value = serde_json::from_slice(&run.stdout).unwrap();
            for (output, tensor) in results.iter() {
                let norm = report["outputs"][output]["norm"].as_f64().unwrap();
                assert!(
                    (norm / tensor.norm(Norm::Frobenius) - 1.0).abs() < 1e-9,
                    "{output} on {ranks} ranks is {norm}"
                );
            }
        }
    }
}

#[test]
fn a_square_has_its_symmetry_on_ranks_too() {
    let text = "symmetry T[i,j,a,b] = T[j,i,b,a]\ntau[i,j,a,b] = T[i,j,a,b] + t[i,a] * t[j,b]";
    let paired = Program::parse("T[i,j,a,b] = R[i,j,a,b] + R[j,i,b,a]").unwrap();
    let pairs = Engine::new().eval(&paired, Inputs::new().with("R", random_tensor(&[9, 9, 70, 70], 1.0, 1))).unwrap();
    let inputs = Inputs::new().with("T", pairs["T"].clone()).with("t", random_tensor(&[9, 70], 1.0, 2));
    let program = Program::parse(text).unwrap();
    let alone = Engine::new().eval(&program, &inputs).unwrap();
    assert_eq!(alone["tau"].symmetry().to_string(), "ijkl = jilk");
    for ranks in [2, 3] {
        let shared = eval_on_ranks(ranks, &Engine::new(), &program, &inputs).unwrap();
        assert_eq!(shared["tau"].symmetry(), alone["tau"].symmetry());
        assert_eq!(elements(&shared["tau"]), elements(&alone["tau"]));
    }
}

const LADDER: &str = "
    symmetry t[i,j,a,b] = -t[j,i,a,b] = -t[i,j,b,a]
    symmetry g[i,j,a,b] = -g[j,i,a,b] = -g[i,j,b,a]
    symmetry v[a,b,e,f] = -v[b,a,e,f] = -v[a,b,f,e]
    W[a,b,e,f] = v[a,b,e,f] + 0.25 * t[m,n,a,b] * g[m,n,e,f]
    r[i,j,a,b] = 0.5 * t[i,j,e,f] * W[a,b,e,f]";

fn ladder_inputs(occupied: u64, virtuals: u64) -> Inputs {
    let [t, g] = [1, 2].map(|seed| antisymmetric(&[occupied, occupied, virtuals, virtuals], seed));
    Inputs::new().with("t", t).with("g", g).with("v", antisymmetric(&[virtuals; 4], 3))
}

#[test]
fn a_product_is_distributed_over_a_large_sum_unless_an_input_is_infinite() {
    let (program, mut inputs) = (Program::parse(LADDER).unwrap(), ladder_inputs(12, 34));
    let plan = Engine::new().plan(&program, &inputs).unwrap();
    insta::assert_snapshot!(plan);
    let as_written = |inputs: &Inputs| Engine::new().fuse(false).eval(&program, inputs).unwrap()["r"].clone();
    let plan = Plan::from_json(&plan.to_json()).unwrap();
    assert_close(&Engine::new().run(&plan, &inputs).unwrap()["r"], &as_written(&inputs));

    let indices: [&[u32]; 4] = [&[0, 1, 0, 1], &[1, 0, 1, 0], &[2, 2, 3, 3], &[3, 3, 2, 2]];
    let infinite = vec![f64::INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY, f64::INFINITY];
    inputs.insert("g", Tensor::from_coordinates(&[12, 12, 34, 34], &indices, infinite).unwrap());
    assert!(Engine::new().run(&plan, &inputs).unwrap().explain().contains("W["));
}

#[test]
fn a_common_factor_is_taken_out_of_a_sum() {
    let program = Program::parse("C[i,k] = 2 * A[i,j] * X[j,k] + D[i,k] - Y[k,l] * A[i,l]").unwrap();
    let input = |inputs: Inputs, (seed, name)| inputs.with(name, random_tensor(&[520, 520], 1.0, seed));
    let inputs = (0..).zip(["A", "X", "Y", "D"]).fold(Inputs::new(), input);
    let [factored, as_written] = [true, false].map(|fuse| Engine::new().fuse(fuse).eval(&program, &inputs).unwrap());
    assert_eq!(2 * factored.multiply_adds(), as_written.multiply_adds());
    assert!(elements(&factored["C"]) == elements(&as_written["C"]));
}

#[test]
fn loops_visit_each_orbit_of_a_symmetric_sum_once() {
    let text = example("triples").to_string();
    let undeclared = Vec::from_iter(text.lines().filter(|line| !line.starts_with("symmetry"))).join("\n");
    let (program, [o, v]) = (Program::parse(&undeclared).unwrap(), [4, 22]);
    let shapes: [(&str, &[u64]); 5] = [
        ("t1", &[o, v]),
        ("t2", &[o, o, v, v]),
        ("ovoo", &[o, v, o, o]),
        ("ovov", &[o, v, o, v]),
        ("ovvv", &[o, v, v, v]),
    ];
    let input = |inputs: Inputs, (seed, (name, shape))| inputs.with(name, random_tensor(shape, 1.0, seed));
    let inputs = (0..).zip(shapes).fold(Inputs::new(), input).with("foo", Tensor::filled(&[o, o], -4.0));
    let inputs = inputs.with("fvv", random_tensor(&[v, v], 1.0, 9));

    let whole = Engine::new().fuse(false).eval(&program, &inputs).unwrap();
    let engine = Engine::new().max_elements(v * v * v);
    let results = engine.eval(&program, &inputs).unwrap();
    assert_close(&results["et"], &whole["et"]);
    // Of 64 triples, 20 are visited. Each needs six pieces of `X`.
    assert!(results.multiply_adds() < whole.multiply_adds() * 20 * 6 / 64, "{}", results.explain());
    assert_eq!(results.explain().matches("for all orders").count(), 2, "{}", results.explain());
    for ranks in [2, 3] {
        let shared = eval_on_ranks(ranks, &engine, &program, &inputs).unwrap();
        assert_close(&shared["et"], &whole["et"]);
        assert!(shared.explain().contains("iterations shared out"), "{}", shared.explain());
        assert!(shared.multiply_adds() < results.multiply_adds() * 11 / 10, "{}", shared.explain());
    }
}

#[test]
fn slices_add_up_also_when_they_are_ordered_and_the_sum_is_divided() {
    let program = Program::parse("G[i,j] = U[i,f] * U[j,f]; y = G[i,j] * tanh(G[i,j]) / 3").unwrap();
    let inputs = Inputs::new().with("U", random_tensor(&[60, 40], 1.0, 0));
    let plan = Engine::new().max_elements(100).plan(&program, &inputs).unwrap();
    assert!(plan.slices() > 30 && plan.to_string().contains("for all orders"), "{plan}");
    let parts = [0..20, 20..plan.slices()]
        .map(|slices| Engine::new().run_slices(&plan, &inputs, &[slices]).unwrap()["y"].clone());
    assert_close(&Context::new().sum(&parts).unwrap(), &Engine::new().eval(&program, &inputs).unwrap()["y"]);
}

#[test]
fn blocks_are_found_where_that_pays() {
    let entry =
        |point: u64| if (point / 400 / 20 + point % 400 / 20).is_multiple_of(4) { (1 + point % 3) as f64 } else { 0.0 };
    let array = Tensor::from_dense(&[400, 400], (0..160_000).map(entry).collect()).unwrap();
    let list = Inputs::new().with("A", array.clone().into_form(Form::Coordinates).unwrap());
    let square = Program::parse("B[i,k] = A[i,j] * A[j,k]").unwrap();
    let results = Engine::new().eval(&square, &list).unwrap();
    assert_eq!((results["B"].form(), results.multiply_adds()), (Form::Tiled, 4 * 100 * 100 * 100));
    assert_close(&results["B"], &Context::new().contract((&array, &[0, 1]), (&array, &[1, 2]), &[0, 2]).unwrap());

    let inputs = list.with("x", random_tensor(&[400], 1.0, 0));
    let plan = Engine::new().plan(&Program::parse("y[i] = A[i,j] * x[j]").unwrap(), &inputs).unwrap();
    assert!(!plan.to_string().contains("tiled"), "{plan}");
}

#[test]
fn a_gradient_has_the_symmetry_of_its_input() {
    let program = Program::parse("symmetry A[i,j] = -A[j,i]; y = A[i,j] * W[i,j]").unwrap();
    let gradient = program.gradient(&[("A", None)], |_| Some((vec![2, 2], DType::F64))).unwrap();
    let matrix = |elements: [f64; 4]| Tensor::from_dense(&[2, 2], elements.to_vec()).unwrap();
    let inputs = Inputs::new().with("A", matrix([0.0, 1.0, -1.0, 0.0])).with("W", matrix([1.0, 7.0, 3.0, 5.0]));
    let results = Engine::new().eval(&gradient, inputs.with("grad_y", Tensor::scalar(1.0))).unwrap();
    assert_eq!(elements(&results["grad_A"]), [0.0, 2.0, -2.0, 0.0]);
}

#[test]
fn a_stored_plan_with_tiles_opens_and_runs() {
    let (program, inputs) = (Program::parse(LADDER).unwrap(), ladder_inputs(12, 34));
    let (engine, sample) = (Engine::new(), own_file("samples/ladder-plan-v3.json"));
    let results = engine.run(&engine.read_plan(&sample, &program, &inputs).unwrap(), &inputs).unwrap();
    assert_eq!(Some(&results["r"].symmetry()), program.symmetry("t"));
    assert_close(&results["r"], &engine.fuse(false).eval(&program, &inputs).unwrap()["r"]);
}

#[test]
fn wrong_declarations_and_data_are_refused() {
    let inputs = Inputs::new().with("A", Tensor::from_dense(&[2, 2], vec![1.0, 2.0, 3.0, 4.0]).unwrap());
    let inputs = inputs.with("B", Tensor::filled(&[2, 3], 1.0));
    let refusal = |declaration: &str| {
        let program = Program::parse(&format!("{declaration}\ny[i] = A[i,j] * B[j,k]"));
        program.and_then(|program| Engine::new().eval(&program, &inputs)).unwrap_err().to_string()
    };
    let declarations = [
        "symmetry A[i,j] = A[j,i]",
        "symmetry B[i,j] = B[j,i]",
        "symmetry A[i,j] = A[j,i]; symmetry A[i,j] = -A[j,i]",
        "symmetry A[i,j] = B[j,i]",
        "symmetry A[i,j] = A[j,k]",
        "symmetry A[i,i] = A[i,i]",
        "symmetry A[i,j,k] = A[j,i,k]",
        "symmetry y[i] = y[i]",
        "symmetry Z[i,j] = Z[j,i]",
        "symmetry A[i,j]",
        "symmetry A[i,j] = 2 * A[j,i]",
    ];
    insta::assert_snapshot!(declarations.map(refusal).join("\n"));

    let program = Program::parse("symmetry A[i,j] = A[j,i]; symmetry[i] = A[i,j]").unwrap();
    let on_ranks = eval_on_ranks(2, &Engine::new(), &program, &inputs).unwrap_err();
    assert_eq!(on_ranks.message(), Engine::new().eval(&program, &inputs).unwrap_err().message());
}
