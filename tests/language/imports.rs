//! From MSCCL, and to classic GOAL.

use goalc::check::check;
use goalc::interop::{import_msccl, to_classic};
use goalc::lang::{Instance, format, library};
use goalc::model::{LogGops, Machine};
use goalc::schedule::Collective;

use crate::{corpus, from_library, instantiate};

pub const MSCCL: [&str; 7] =
    ["a2a2ll", "ag_hier_4_LL", "ap-1pass", "ap2ll", "ar_hier_12_Simple", "ar_tree_12_LL", "r48ll"];

#[test]
fn msccl_schedules_are_proved_and_only_one_pass_can_differ_in_its_bits() {
    let Some(folder) = corpus("msccl") else { return };
    for name in MSCCL {
        let goal = import_msccl(name, &std::fs::read_to_string(folder.join(format!("{name}.xml"))).unwrap()).unwrap();
        let report = check(&instantiate(&goal, &Instance::new()).unwrap()).unwrap();
        assert!(report.implements.is_some(), "{name}");
        assert_eq!(report.warnings.len(), usize::from(name == "ap-1pass"), "{name}");
        assert_eq!(format(name, &goal).unwrap(), goal);
    }
}

/// Two GPUs in place, each with one block. A step is a type and its two offsets, where `R` is the rank and `P` its peer.
fn pair(collective: &str, [input, output]: [u32; 2], steps: &[(&str, &str, &str)]) -> String {
    let steps = steps.iter().zip(0..).map(|((kind, from, to), s)| {
        format!(
            "<step s='{s}' type='{kind}' srcbuf='i' srcoff='{from}' dstbuf='o' dstoff='{to}' cnt='1' depid='-1'/>\n"
        )
    });
    let gpu = format!(
        "<gpu id='R' i_chunks='{input}' o_chunks='{output}' s_chunks='0'>\n<tb id='0' send='P' recv='P' chan='0'>\n{}</tb></gpu>\n",
        steps.collect::<String>()
    );
    let gpus = gpu.replace('R', "0").replace('P', "1") + &gpu.replace('R', "1").replace('P', "0");
    format!("<algo name='pair&#10;calc' ngpus='2' coll='{collective}' inplace='1'>\n{gpus}</algo>")
}

fn proved(xml: &str) -> Option<Collective> {
    let goal = import_msccl("pair.xml", xml).unwrap();
    check(&instantiate(&goal, &Instance::new().define("n", 6)).unwrap()).unwrap().implements
}

#[test]
fn msccl_in_place_and_relying_on_buffered_sends() {
    assert_eq!(proved(&pair("allgather", [0, 2], &[("s", "0", "0"), ("r", "0", "P")])), Some(Collective::Allgather));
    assert_eq!(
        proved(&pair("reducescatter", [2, 0], &[("s", "P", "0"), ("rrc", "R", "0")])),
        Some(Collective::ReduceScatter)
    );
    assert_eq!(proved(&pair("alltoall", [2, 0], &[("s", "P", "0"), ("r", "0", "P")])), Some(Collective::Alltoall));
}

#[test]
fn wrong_msccl_is_refused_with_its_cause() {
    let right = pair("allreduce", [1, 0], &[("s", "0", "0"), ("rrc", "0", "0")]);
    assert_eq!(proved(&right), Some(Collective::Allreduce));
    let changes = [
        ("'rrc'", "'add'", "is no step"),
        ("'rrc'", "'r'", "missing the contribution"),
        ("type='s'", "type='r'", "never runs"),
        ("srcoff='0'", "srcoff='1'", "out of bounds"),
        ("depid='-1'", "depid='4' deps='0'", "has no step"),
        (" cnt='1'", "", "`cnt` is missing"),
        ("send='1'", "send='2'", "below 2"),
        ("ngpus='2'", "ngpus='4000000000'", "one `gpu` for each"),
        ("</algo>", "", "ends inside"),
        ("</tb>", "", "`</tb>`"),
    ];
    for (old, new, cause) in changes {
        let error = import_msccl("pair.xml", &right.replace(old, new)).unwrap_err();
        assert!(error.message().contains(cause), "{new}: {error}");
    }
}

#[test]
fn classic_text_has_the_times_of_its_schedule() {
    for (name, _) in library() {
        let schedule = from_library(name, &Instance::new().ranks(6));
        let classic = instantiate(&to_classic(&schedule, None).unwrap().to_string(), &Instance::new()).unwrap();
        assert_eq!(classic.totals().bytes, schedule.totals().bytes, "{name}");
        for model in [LogGops::default(), LogGops { eager_limit: 0, ..LogGops::default() }] {
            assert_eq!(model.simulate(&classic).unwrap(), model.simulate(&schedule).unwrap(), "{name}");
        }
    }
}

#[test]
fn classic_text_is_what_loggopsim_reads() {
    let schedule = from_library("scan/chain", &Instance::new().ranks(3));
    insta::assert_snapshot!(to_classic(&schedule, Some(&Machine::default())).unwrap());
}
