//! Input past each limit of `docs/limits.md`, and what fuzzing found. Without its guard, most of it would run for hours.

use std::fs::{self, File};
use std::io::{Cursor, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use goalc::tensor::Tensor;

use crate::command::{fields, folder, goalc};

const DEEP: usize = 100_000;
const MTX: &str = "%%MatrixMarket matrix coordinate real general\n";

/// Runs a command, in which `FILE` has these contents, and expects a short refusal with this cause.
#[track_caller]
fn refused(line: &str, contents: impl AsRef<[u8]>, cause: &str) {
    let folder = folder();
    let file = line.split([' ', '=']).find(|word| word.starts_with("FILE")).unwrap_or("unused");
    fs::write(folder.path().join(file), contents).unwrap();
    let (status, _, message) = goalc(&folder, line);
    assert!([1, 2].contains(&status) && message.contains(cause) && message.len() < 2000, "{line}: {message:.2000}");
}

fn on_a_rank(body: &str) -> String {
    format!("num_ranks 1\nrank 0 {{\n{body}\n}}")
}

#[test]
fn schedules() {
    let (check, expands) = ("check FILE", "the limit of 6000000 operations");
    refused(check, on_a_rank("for i in 0..1000000000000000000 { calc 1 }"), expands);
    refused(check, "let a = [i for i in 0..1000000000000000000]", expands);
    refused("check allreduce/ring --ranks 100000", "", expands);
    refused(check, "fn f(n) = f(n + 1)\nlet a = f(0)", "more than 400 deep");
    refused(check, on_a_rank("call \"FILE\"()"), "more than 400 deep");
    for opener in ["(", "[", "if "] {
        refused(check, format!("let a = {}", opener.repeat(DEEP)), "more than 64 deep");
    }
    refused(check, "if 1 {\n".repeat(DEEP), "more than 64 deep");
    refused(check, format!("let a = {}1", "-".repeat(DEEP)), "200 operators");
    refused(check, "num_ranks 1 << 40", "1 to 1048576 ranks");
    for model in ["default", "loggopsim"] {
        let line = format!("simulate bcast/chain --ranks 2 -G 1e15 -D n=1000000 --model {model}");
        refused(&line, "", "limit of 2^64 nanoseconds");
    }
}

#[test]
fn a_long_expansion_within_the_limit_is_not_refused_for_its_first_ranks() {
    let folder = folder();
    let text = "num_ranks 1000\nrank r in 0..1000 {\nfor i in 0..(r < 3) * 800000 { }\ncalc 1\n}";
    fs::write(folder.path().join("uneven.goal"), text).unwrap();
    assert_eq!(fields(&folder, "check uneven.goal")["operations"], 1000);
}

#[test]
fn programs() {
    let eval = "eval FILE x=x.tns";
    refused(eval, format!("a = {}", "(".repeat(DEEP)), "at most 64 deep");
    refused(eval, format!("a = 1{}", " * x[i]".repeat(20_001)), "at most 20000 tensors");
    refused(eval, format!("a = x[{}i]", "i,".repeat(64)), "at most 64 indices");
    refused(eval, String::from_iter((0..10_001).map(|n| format!("a{n} = 1\n"))), "at most 10000 statements");
}

#[test]
fn mlir() {
    let refuse = |body: String, cause: &str| {
        let text = format!("!t = tensor<2xf64>\nfunc.func @f(%a: !t) -> !t {{\n{body}\nreturn %r : !t\n}}");
        refused("eval FILE.mlir", text, cause);
    };
    refuse(format!("%r = a.b {}", "(".repeat(DEEP)), "at most 100 deep");
    for opener in ["loc(", "tensor<", "{a.b = "] {
        refuse(format!("%r = a.b {}", opener.repeat(90)), "expected");
    }
    for unknown in ["tensor<=".repeat(DEEP), "%a, ".repeat(DEEP), "^a({a.b ".repeat(45) + &"}):".repeat(45)] {
        refuse(format!("%r = a.b {unknown}"), "does not support");
    }
    refuse(format!("%r = stablehlo.constant dense<1.0> : tensor<{}f64>", "2x".repeat(DEEP)), "at most 64 dimensions");
    refuse(format!("{}%r = a.b", "%a = stablehlo.dot_general %a, %a : !t\n".repeat(40)), "at most 64 dimensions");
    refuse("%r = stablehlo.slice %a [18446744073709551615:0] : (!t) -> !t".into(), "ranges are malformed");
    let positions = "%i = stablehlo.iota dim = 0 : tensor<4096xi64>\n";
    refuse(format!("{positions}{}", "%r = stablehlo.dot %i, %i : tensor<i64>\n".repeat(999)), "at most 2097152 values");

    let calcs = String::from_iter((0..3000).map(|n| format!("%{n} = \"goal.calc\"() {{cost = 1}}\n")));
    let all = Vec::from_iter((0..3000).map(|n| format!("%{n}"))).join(", ");
    let text = format!("func.func @rank0() {{\n{calcs}%all = \"goal.join\"({all})\n\"goal.requires\"(%all, %all)\n}}");
    refused("convert FILE.mlir -o a.goal", text, "at most 4194304 dependencies");
    let buffer = |n| format!("\"goal.buffer\"() {{name = \"b{n}\", role = \"in\", element = \"u8\", length = 1}}\n");
    let text = format!("func.func @rank1000000() {{\n{}}}", String::from_iter((0..4000).map(buffer)));
    refused("convert FILE.mlir -o a.goal", text, "4194304 buffers");
}

#[test]
fn json_toml_and_xml() {
    refused("plan FILE.json", format!("{{\"inputs\": [[{}", "[".repeat(DEEP)), "limit of 127 levels");
    for text in [format!("a = {}", "[".repeat(DEEP)), format!("a = {}", "{a=".repeat(DEEP)), "a.".repeat(DEEP) + "a=1"]
    {
        refused("check bcast/chain --machine FILE", &text, "limit of 80 levels");
        refused("bench --tuning FILE", &text, "limit of 80 levels");
    }
    refused("convert FILE.xml -o a.goal", "<a>".repeat(DEEP), "expected one `algo`");
    refused("convert FILE.xml -o a.goal", "\u{feff}\u{feff} <o>", "expected one `algo`");
}

#[test]
fn files_are_measured_before_they_are_read() {
    let folder = folder();
    let cases = [("check", "goal", 4096), ("fmt", "goal", 4096), ("eval", "ein", 4), ("plan", "json", 256)];
    for (command, ending, limit) in cases {
        File::create(folder.path().join(format!("long.{ending}"))).unwrap().set_len(5 << 30).unwrap();
        let message = goalc(&folder, &format!("{command} long.{ending}")).2;
        assert!(message.contains(&format!("limit of {limit} MiB")), "{message}");
    }
}

#[test]
fn options() {
    refused("contract i-> x.tns --threads 100000", "", "1 to 4096");
    refused("contract i-> x.tns --ranks 100000", "", "1 to 1024 ranks");
    refused("contract i-> x.tns --repeat 1000000000000", "", "10000000");
    refused("contract i-> x.tns --autotune=1000000000000", "", "10000000");
    refused("bench allreduce --sizes 8GiB --group 60000", "", "limit of 16 GiB");
}

fn npy(shape: &str) -> Vec<u8> {
    let header = format!("{{'descr': '<i8', 'fortran_order': False, 'shape': ({shape},)}}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat()
}

#[test]
fn headers() {
    let (info, huge) = ("info FILE", "1000000000000000");
    refused(info, format!("{MTX}2 2 {huge}\n1 1 1\n"), "the file can hold");
    refused(info, format!("tensor\n1\n{huge}\n1\n"), "the file can hold");
    refused(info, format!("sptensor\n{huge}\n"), "limit of 64 modes");
    refused(info, "1 ".repeat(1 << 20), "at most 1 MiB");
    refused(info, npy(huge), "claims 8000000000000");
    for line in [info, "run bcast/chain --ranks 2 --input data=FILE"] {
        refused(line, b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "2 to 4096 bytes");
        refused(line, b"\x93NUMPY\x04\x00\x10\x00\x00\x00", "reads versions 1 to 3");
        refused(line, npy(&"[".repeat(4000)), "records");
        refused(line, npy("4294967296, 4294967296"), "more than 2^63 bytes");
        refused(line, npy("0xffffffffffff, 0xffffffffffff"), "damaged");
    }
}

/// Gzip that expands to a head, and then to 4 GiB of one line.
fn bomb(head: impl AsRef<[u8]>, line: &str) -> Vec<u8> {
    let member = |bytes: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
    };
    [member(head.as_ref()), member(line.repeat((1 << 20) / line.len()).as_bytes()).repeat(4096)].concat()
}

#[test]
fn gzip_bombs() {
    let (info, expands) = ("info FILE", "limit of 100 times its size");
    refused(info, bomb("", "\n"), "within 1000000 lines");
    refused(info, bomb("", " "), expands);
    refused(info, bomb("", "1 1 1\n"), expands);
    refused(info, bomb("tensor\n1\n2\n", "0\n"), "promises 2 entries");
    refused(info, bomb(npy("1"), "\0"), expands);
    refused(info, bomb(npy("1000000000000000"), "\0"), "claims 8000000000000");
}

#[test]
fn an_array_of_zeros_may_expand_as_far_as_its_header_says() {
    let folder = folder();
    let path = folder.path().join("zeros.npy.gz");
    Tensor::from_dense(&[4 << 20], vec![0.0; 4 << 20]).unwrap().write(&path).unwrap();
    assert_eq!(Tensor::read(&path).unwrap().shape(), [4 << 20]);
}

#[test]
fn zip_bombs() {
    let archive = |members: &[(&str, &str, usize)]| {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (name, shape, elements) in members {
            archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(&[npy(shape), vec![0; 8 * elements]].concat()).unwrap();
        }
        archive.finish().unwrap().into_inner()
    };
    let info = "info FILE";
    refused(info, archive(&[("a", "1000000000000000", 1)]), "claims 8000000000000");
    refused(info, archive(&[("a", "1", DEEP)]), "longer than its header claims");
    refused(info, archive(&[("shape", "100000", DEEP), ("data", "1", 1)]), "at most 64");
    refused(info, archive(&[("shape", "2", 2), ("data", "1", 1), ("row", "100000", DEEP)]), "at most 1");
    refused(info, archive(&[("shape", "2", 2), ("data", "100000", DEEP), ("row", "1", 1)]), "at least 100000");
}
