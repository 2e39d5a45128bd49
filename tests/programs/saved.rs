//! Every text format, as editors and spreadsheets save it.

use std::fs;

use goalc::collective::Tuning;
use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Engine, Plan, Program, Ranks, ReadOptions, Tensor};
use serde_json::Value;

use crate::command::{fields, folder};
use crate::own_file;

/// The same text, saved in other ways. `comment` is a line that the format ignores.
fn variants(text: &str, comment: &str) -> Vec<String> {
    let (first, rest) = text.split_once('\n').unwrap();
    let indented = text.replace(" = ", "\t=\t").replace(", ", ",\t").replace('\n', "\n\t");
    vec![
        text.replace('\n', "\r\n"),
        format!("\u{feff}{}", text.trim_end()),
        // Joining files, or saving one twice, can double the mark.
        format!("\u{feff}\u{feff}{text}"),
        indented,
        text.replace('\n', " \t\n"),
        format!("\n\n{}", text.replace('\n', "\n\n")),
        format!("{first}\n{comment}\n{rest}{comment}"),
    ]
}

/// Runs a command on each text in turn, under an accented name, and compares what it reports and writes.
fn assert_alike(ending: &str, texts: impl IntoIterator<Item = String>, line: &str) {
    let (folder, name) = (folder(), format!("données_é.{ending}"));
    let mut first = None;
    for text in texts {
        fs::write(folder.path().join(&name), &text).unwrap();
        let mut report = fields(&folder, &line.replace("FILE", &name));
        report.as_object_mut().unwrap().retain(|key, _| !key.contains("seconds"));
        let outcome =
            (report, fs::read(folder.path().join("out.goal")).or(fs::read(folder.path().join("out.ein"))).ok());
        assert_eq!(first.get_or_insert(outcome.clone()), &outcome, "{text:?}");
    }
}

#[test]
fn schedules_programs_and_settings_read_the_same() {
    let slashes = "// Träff, 松";
    let cases = [
        ("../../examples/schedules/halo.goal", slashes, "convert FILE --ranks 3 -o out.goal"),
        ("../language/samples/allreduce.xml", "<!-- Träff -->", "convert FILE -o out.goal"),
        ("mlir/samples/schedule-v1.mlir", slashes, "convert FILE -o out.goal"),
        ("mlir/samples/layer.mlir", slashes, "convert FILE -o out.ein"),
        ("mlir/samples/spgemm.mlir", slashes, "convert FILE -o out.ein"),
        ("ein/karate.ein", slashes, "eval FILE A=B.MTX"),
        ("../schedules/samples/machine-1.toml", "# Träff", "simulate bcast/chain --ranks 4 --machine FILE"),
        ("samples/chain.json", "", "plan FILE --threads 1"),
    ];
    for (sample, comment, line) in cases {
        let text = fs::read_to_string(own_file(sample)).unwrap();
        let ending = sample.rsplit('.').next().unwrap().to_uppercase();
        assert_alike(&ending, [text.clone()].into_iter().chain(variants(&text, comment)), line);
    }
}

#[test]
fn plans_and_tunings_read_the_same() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let saved = |text: &String| fs::write(&file, text).map(|()| file.path()).unwrap();
    let (tuning, plan) = (own_file("../schedules/samples/tuning-1.toml"), own_file("samples/program-plan-v1.json"));
    let open = |path| Tuning::open(path).unwrap();
    for text in variants(&fs::read_to_string(&tuning).unwrap(), "# Träff") {
        assert_eq!(open(saved(&text)), open(&tuning), "{text:?}");
    }
    let open = |path| Plan::read(path).unwrap().to_json();
    let laid_out = format!("{:#}\n", fs::read_to_string(&plan).unwrap().parse::<Value>().unwrap());
    for text in variants(&laid_out, "") {
        assert_eq!(open(saved(&text)), open(&plan), "{text:?}");
    }
}

#[test]
fn tensors_read_the_same_on_one_rank_and_on_several() {
    let (folder, program) = (folder(), Program::parse("r[i,j] = A[i,j]").unwrap());
    for sample in fs::read_dir(own_file("../tensor/samples/text")).unwrap().map(|entry| entry.unwrap()) {
        let (name, text) = (sample.file_name().into_string().unwrap(), fs::read_to_string(sample.path()).unwrap());
        let separated = |by: &str| -> String {
            let line = |line: &str| if line.starts_with(['%', '#']) { line.into() } else { line.replace(' ', by) };
            text.split_inclusive('\n').map(line).collect()
        };
        let mut texts = variants(&text, "% Träff, 松");
        texts.extend([separated(","), separated(", "), separated("\t"), text.replace(".0", ".0D+00")]);
        if name == "frostt.tns" {
            texts.extend([format!("i j value\n{text}"), format!("\u{feff}row,column,quantité\r\n{}", separated(","))]);
        }
        let path = folder.path().join(format!("é{}", name.to_uppercase()));
        for text in texts {
            fs::write(&path, &text).unwrap();
            let on_rank = |world: &Communicator| {
                let (mut ranks, engine) = (Ranks::new(world), Engine::new());
                let share = ranks.read_share(&path, &ReadOptions::new())?;
                let mut engine = engine.on(&mut ranks);
                let inputs = engine.assemble(&program, vec![("A".to_owned(), share)])?;
                let plan = engine.plan(&program, &inputs)?;
                engine.run(&plan, inputs).and_then(|results| engine.gather(results))
            };
            let shared = Communicator::threads(3, &Options::default(), on_rank).map(|all| all[0]["r"].clone());
            for tensor in [Tensor::read(&path), shared] {
                let tensor = tensor.unwrap_or_else(|error| panic!("{text:?}: {error}"));
                let expected = [1.0, 0.0, 0.0, -2.0, 0.0, 3.0, 0.0, 0.0];
                assert_eq!((tensor.shape(), &crate::elements(&tensor)[..]), (&[2, 4][..], &expected[..]), "{text:?}");
            }
        }
    }
}
