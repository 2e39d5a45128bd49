//! From MSCCL, and to classic GOAL.

use goalc::check::check;
use goalc::interop::{import_msccl, mlir, to_classic};
use goalc::lang::{Instance, format, library};
use goalc::model::{LogGops, Machine};
use goalc::schedule::Collective;

use crate::corpus_folder::corpus;
use crate::{from_library, instantiate};

pub const MSCCL: [&str; 7] =
    ["a2a2ll", "ag_hier_4_LL", "ap-1pass", "ap2ll", "ar_hier_12_Simple", "ar_tree_12_LL", "r48ll"];

#[test]
#[ignore = "needs the corpus"]
fn msccl_schedules_of_the_corpus_are_proved_and_only_one_pass_can_differ_in_its_bits() {
    let folder = corpus("msccl");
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

/// Two GPUs with the same thread blocks, where `R` is the rank and `P` its peer. A block is a channel and its steps.
/// A step is a type, its source and target as a buffer and an offset, and perhaps the block and step that it waits for.
fn with_blocks(collective: &str, in_place: u8, blocks: &[(u32, &[&str])]) -> Result<String, String> {
    let mut gpu = "<gpu id='R' i_chunks='1' o_chunks='2' s_chunks='2'>\n".to_owned();
    for (id, (channel, steps)) in blocks.iter().enumerate() {
        gpu += &format!("<tb id='{id}' send='P' recv='P' chan='{channel}'>\n");
        for (s, step) in steps.iter().enumerate() {
            let words: Vec<_> = step.split(' ').chain(["-1", "-1"]).collect();
            let ((srcbuf, srcoff), (dstbuf, dstoff)) = (words[1].split_at(1), words[2].split_at(1));
            gpu += &format!(
                "<step s='{s}' type='{}' srcbuf='{srcbuf}' srcoff='{srcoff}' dstbuf='{dstbuf}' dstoff='{dstoff}' \
                 cnt='1' depid='{}' deps='{}'/>\n",
                words[0], words[3], words[4]
            );
        }
        gpu += "</tb>\n";
    }
    let gpus = [("0", "1"), ("1", "0")].map(|(rank, peer)| gpu.replace('R', rank).replace('P', peer) + "</gpu>\n");
    let xml = format!("<algo ngpus='2' coll='{collective}' inplace='{in_place}'>\n{}</algo>", gpus.concat());
    import_msccl("blocks.xml", &xml).map_err(|error| error.to_string())
}

#[test]
fn msccl_with_a_data_race_is_refused_and_passes_once_its_steps_are_ordered() {
    let is_race = |result: Result<String, String>| result.is_err_and(|error| error.starts_with("data race"));
    let read_after_write = |send| with_blocks("allgather", 0, &[(0, &["cpy i0 oR"]), (0, &[send, "r oP oP"])]);
    assert!(is_race(read_after_write("s oR oR")));
    read_after_write("s oR oR 0 0").unwrap();

    // In place, `i0` is `oR`.
    let write_after_read =
        |copy| with_blocks("allgather", 1, &[(0, &["s i0 i0", "r oP oP"]), (1, &["cpy oR s0", copy])]);
    assert!(is_race(write_after_read("cpy s0 oR")));
    write_after_read("cpy s0 oR 0 0").unwrap();

    let one_connection =
        |channel| with_blocks("custom", 0, &[(0, &["s i0 i0", "r o0 o0"]), (channel, &["s i0 i0", "r o1 o1"])]);
    assert!(one_connection(0).unwrap_err().contains("the same peer and channel"));
    one_connection(1).unwrap();

    // The second block reads `o0` after a message that the peer sends in answer to the first block.
    let only_by_messages = |first: &[&str]| {
        with_blocks("custom", 0, &[(0, first), (0, &["r s0 s0"]), (1, &["s i0 i0 1 0", "r s1 s1", "cpy o0 o1"])])
    };
    only_by_messages(&["cpy i0 o0", "s i0 i0"]).unwrap();
    assert!(is_race(only_by_messages(&["s i0 i0", "cpy i0 o0"])));
}

#[test]
fn tags_have_63_bits_and_are_renumbered_for_loggopsim() {
    let ping = "num_ranks 2\nrank 0 {\nl1: send 4096b to 1 tag 5000001100 cpu 0 nic 0\n}\n\
                rank 1 {\nl1: recv 4096b from 0 tag 5000001100 cpu 0 nic 0\n}\n";
    let schedule = instantiate(ping, &Instance::new()).unwrap();
    assert_eq!(LogGops::default().simulate(&schedule).unwrap(), [1500, 30070]);
    assert_eq!(instantiate(&schedule.to_string(), &Instance::new()).unwrap(), schedule);
    let dialect = mlir::export_schedule(&schedule).to_string();
    assert_eq!(mlir::import_schedule("ping.mlir", &dialect).unwrap(), schedule);

    // These are equal in their low 32 bits, and the sizes fit only if they are told apart.
    let crossed = "num_ranks 2\nrank 0 {\nsend 9b to 1 tag 4294967297\nsend 1b to 1 tag 1\n}\n\
                   rank 1 {\nrecv 1b from 0 tag 1\nrecv 9b from -1 tag 4294967297\n}\n";
    let schedule = instantiate(crossed, &Instance::new()).unwrap();
    check(&schedule).unwrap();
    let classic = to_classic(&schedule, None).unwrap();
    check(&classic).unwrap();
    assert!(classic.to_string().contains("send 9b to 1 tag 1\nsend 1b to 1\n"), "{classic}");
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
