//! The files that goalc writes for keeping. `docs/formats.md` lists them.

use std::fs;

use goalc::interop::mlir::export_plan;
use goalc::model::{KernelCosts, Machine};
use goalc::tensor::{Engine, Inputs, Program, Tensor};

use crate::command::{fields, folder, goalc};
use crate::own_file;

#[test]
fn a_stored_machine_opens_with_all_its_values() {
    let (sample, folder) = (own_file("../schedules/samples/machine-1.toml"), folder());
    let machine = Machine::open(&sample).unwrap();
    assert_eq!((&machine.hosts[..], machine.network.latency, machine.local.burst), (&[0, 0, 1, 1][..], 1500.0, 64));
    assert_eq!((machine.cpu, machine.gpu), (KernelCosts::CORE, KernelCosts::GPU));

    let sample = own_file("../schedules/samples/machine-2.toml");
    let mut newer = Machine::open(&sample).unwrap();
    assert_eq!((newer.cpu.scalar_multiply_add, newer.gpu.call), (1.1, 7000.0));
    newer.save(folder.path().join("again.toml")).unwrap();
    assert_eq!(fs::read_to_string(folder.path().join("again.toml")).unwrap(), fs::read_to_string(sample).unwrap());
    // The two samples differ only in the sections that version 2 adds.
    (newer.cpu, newer.gpu) = (machine.cpu, machine.gpu);
    assert_eq!(newer, machine);
}

#[test]
fn a_stored_schedule_opens_and_runs() {
    let folder = folder();
    fs::copy(own_file("../schedules/samples/optimised.goal"), folder.path().join("kept.goal")).unwrap();
    let report = fields(&folder, "run kept.goal --no-optimize");
    assert!(report["verified"] == true && report["ranks"] == 2, "{report}");
}

#[test]
fn a_stored_plan_with_reductions_and_gathers_opens_and_runs() {
    let (program, engine) = (Program::read(&own_file("samples/paths.ein")).unwrap(), Engine::new());
    let edges = Tensor::from_coordinates(&[3, 3], &[&[0u32, 1], &[1, 2]], vec![1.0, 2.0]).unwrap();
    let inputs = Inputs::new().with("A", edges).with("d", Tensor::from_dense(&[3], vec![0.0, 1.0, 9.0]).unwrap());
    let plan = engine.read_plan(&own_file("samples/paths-plan-v3.json"), &program, &inputs).unwrap();
    assert_eq!(crate::elements(&engine.run(&plan, &inputs).unwrap()["r"]), [25.0, -2.0, 25.0]);
}

#[test]
fn a_newer_version_is_refused_whatever_else_has_changed() {
    let folder = folder();
    let plan =
        |format: &str| format!(r#"{{"format": "goalc {format} plan", "version": 99, "moves": []}}"#).into_bytes();
    let following = "contract ij,j->i A.tns x.tns --plan new.json";
    let dialect = r#""goal.schedule"() {version = 3} : () -> ()"#;
    let cases = [
        ("new.gtn", b"\x89GOALC\r\n\x03\0\0\0\0\0\0\0".to_vec(), "info new.gtn"),
        ("new.toml", b"version = 3\nswitches = 3".to_vec(), "simulate bcast/chain --ranks 2 --machine new.toml"),
        ("new.toml", b"version = 2\nswitches = 3".to_vec(), "bench --tuning new.toml"),
        ("new.json", plan("program"), following),
        ("new.json", plan("network"), following),
        ("new.mlir", dialect.into(), "convert new.mlir -o new.goal"),
    ];
    for (name, bytes, line) in cases {
        fs::write(folder.path().join(name), bytes).unwrap();
        let (status, _, message) = goalc(&folder, line);
        assert!(status != 0 && message.contains(", and this goalc reads "), "{line}: {message}");
    }
}

#[test]
fn names_stay_text_in_json_and_mlir() {
    let (folder, label) = (folder(), "a\"},\n\\ <é>");
    let network = serde_json::json!({ "inputs": [[label], [label]], "output": [label], "sizes": { label: 4 } });
    fs::write(folder.path().join("odd.json"), network.to_string()).unwrap();
    assert_eq!(fields(&folder, "plan odd.json --max-elements 1")["sliced"][0], label);

    let program = Program::parse("σ'[i] = é'[i] * é'[i]").unwrap();
    let plan = Engine::new().plan(&program, &Inputs::new().with("é'", Tensor::filled(&[2], 3.0))).unwrap();
    let text = export_plan(&plan, "f() {}\n// \"é", false).unwrap();
    let back = goalc::interop::mlir::import_program("back", &text, None).unwrap();
    let inputs = Inputs::new().with(back.inputs()[0], Tensor::filled(&[2], 3.0));
    assert_eq!(crate::elements(&Engine::new().eval(&back, inputs).unwrap()["result"]), [9.0; 2]);
}
