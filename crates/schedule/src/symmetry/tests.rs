use fastrand::Rng;

use super::*;
use crate::ir::Hosts;
use crate::lang::library;
use crate::testing::{parse, symbolic};

/// Beside the library's, schedules that use each way of naming a rank or a block.
const OWN: [&str; 6] = [
    // Recursive doubling with the operands in either order.
    "param n = 2
    in src: f64[n]  out dst: f64[n]  scratch spare: f64[n]
    implements allreduce(src, dst, sum)
    rank r in 0..num_ranks {
      copy src to dst
      for k in 0..log2(num_ranks) {
        send dst to r ^ 1 << k
        recv spare from r ^ 1 << k
        reduce sum spare into dst
      }
    }",
    // A ring in place, with blocks as ranges.
    "param n = 2
    let p = num_ranks
    in src: f64[p * n]  out dst: f64[p * n]  scratch spare: f64[n]
    implements allreduce(src, dst, sum)
    fn block(b) = dst[b % p * n..(b % p + 1) * n]
    rank r in 0..p {
      copy src to dst
      for step in 0..p - 1 {
        send block(r - step) to (r + 1) % p
        recv spare from (r - 1) % p
        reduce sum spare into block(r - step - 1)
      }
      for step in 0..p - 1 {
        send block(r + 1 - step) to (r + 1) % p
        recv block(r - step) from (r - 1) % p
      }
    }",
    // Every rank sums in its own order.
    "param n = 2
    let p = num_ranks
    in src: f64[n]  out dst: f64[n]  scratch spare: f64[p, n]
    implements allreduce(src, dst, sum)
    rank r in 0..p {
      copy src to dst
      for d in 1..p {
        send src to (r + d) % p
        recv spare[d] from (r - d) % p
        reduce sum spare[d] into dst
      }
    }",
    // A reduce-scatter on strided regions.
    "param n = 2
    let p = num_ranks
    in src: i32[p, n, 2]  out dst: i32[n, 2]  scratch spare: i32[2, n]
    implements reduce_scatter(src, dst, sum)
    rank r in 0..p {
      copy src[r] to dst
      for d in 1..p {
        send permute(src[(r + d) % p], 1, 0) to (r + d) % p
        recv spare from (r - d) % p
        reduce sum spare into permute(dst, 1, 0)
      }
    }",
    // A transposition, with `ensure`s and a kernel.
    "param n = 2
    let p = num_ranks
    in src: f32[p, n, n]  out dst: f32[p, n, n]  out r: f32[1]
    rank me in 0..p {
      for d in 1..p {
        send src[(me + d) % p] to (me + d) % p tag 1
        recv permute(dst[(me - d) % p], 1, 0) from (me - d) % p tag 1
        ensure dst[(me - d) % p] == permute(src[me], 1, 0) of (me - d) % p
      }
      exec look(in dst[(me + 1) % p], out r) cost 100
    }",
    // A call, with equal counts.
    "param n = 2
    let p = num_ranks
    let counts = [n for r in 0..p]
    in src: u8[counts[rank]]  out dst: u8[p * n]
    implements allgather(src, dst, counts)
    rank r in 0..p {
      copy src to dst.part(r, p)
      call allgather/ring(n, T: u8, src: dst.part(r, p), dst)
    }",
];

const SYMMETRIC_IN_LIBRARY: [&str; 5] =
    ["allreduce/ring", "allgather/ring", "alltoall/bruck", "alltoall/pairwise", "alltoall/direct"];

fn texts() -> Vec<String> {
    let from_library = SYMMETRIC_IN_LIBRARY.map(|name| Template::from_library(name).unwrap().text().to_owned());
    OWN.map(|text| text.replace("]  ", "]\n")).into_iter().chain(from_library).collect()
}

/// The first schedule needs a power of two, and the library's ring equal blocks.
fn instance_for(text: &str, rng: &mut Rng) -> Instance {
    let ranks = if text.contains("log2(num_ranks)") { 2 << rng.usize(0..3) } else { rng.usize(2..9) };
    let n = rng.usize(1..4) * if text.contains("Patarasuk") { ranks } else { 1 };
    Instance::new().ranks(ranks).define("n", n)
}

/// Changes one word of the `rank` block.
fn mutate(text: &str, rng: &mut Rng) -> String {
    const CHANGES: [(&str, &str); 20] = [
        (" + ", " - "),
        (" - ", " + "),
        (" - 1", ""),
        (" + 1", ""),
        ("1", "2"),
        ("0", "1"),
        ("src", "dst"),
        ("dst", "src"),
        ("dst", "spare"),
        ("(r", "(0"),
        ("(r", "(r * 2"),
        ("(r", "(r + 1"),
        ("(r", "((r ^ 1)"),
        ("(r", "((r == 1) + r"),
        ("% p", "% (p - 1)"),
        ("..p", "..p - 1"),
        ("step", "0"),
        (" d)", " 1)"),
        ("send", "// send"),
        ("copy", "// copy"),
    ];
    let body = text.find("\nrank ").or(text.find("    rank ")).unwrap();
    loop {
        let (old, new) = rng.choice(CHANGES).unwrap();
        if let Some((at, _)) = rng.choice(Vec::from_iter(text[body..].match_indices(old))) {
            return format!("{}{new}{}", &text[..body + at], &text[body + at + old.len()..]);
        }
    }
}

/// What was proved, apart from how and from the wording of warnings.
fn verdict(report: Result<Report>) -> Option<(Report, usize)> {
    let report = report.ok()?;
    Some((Report { symmetry: None, warnings: Vec::new(), ..report.clone() }, report.warnings.len()))
}

#[test]
fn a_representative_is_the_whole_schedule_and_gets_its_verdict() {
    let (mut rng, texts) = (Rng::with_seed(1), texts());
    let [mut right, mut wrong, mut asymmetric] = [0; 3];
    for case in 0..4000 {
        let original = &texts[case % texts.len()];
        let mutations = rng.usize(0..3);
        let text = (0..mutations).fold(original.clone(), |text, _| mutate(&text, &mut rng));
        let instance = instance_for(original, &mut rng);
        let Ok(template) = Template::parse("mutant.goal", text.as_str()) else { continue };
        let Some(representative) = Representative::find(&template, &instance) else {
            assert!(mutations > 0, "no symmetry is found in {text}");
            asymmetric += 1;
            continue;
        };
        let whole = template.instantiate(&instance).unwrap();
        let expected = verdict(check::check(&whole));
        assert_eq!(verdict(representative.check()), expected, "{text}\n{instance:?}");
        assert_eq!(representative.totals(), whole.totals(), "{text}");
        assert_eq!(parse(&representative.to_string()), whole, "{text}\n{representative}");
        assert!(mutations > 0 || expected.is_some(), "{text}");
        *if expected.is_some() { &mut right } else { &mut wrong } += 1;
    }
    assert!(right > 1000 && wrong > 800 && asymmetric > 300, "{right}, {wrong}, {asymmetric}");
}

#[test]
fn no_symmetry_is_found_where_one_rank_or_block_is_singled_out() {
    let head = "num_ranks 4\nlet p = 4\nin src: f64[8]\nout dst: f64[8]\n";
    for body in [
        "rank 0 { calc 1 }",
        "rank 3 { calc 1 }",
        "rank r in 0..p { if r == 3 { calc 1 } }",
        "rank r in 0..p { calc rank }",
        "rank r in 0..p { send src to 0 }",
        "rank r in 0..p { send src to r + 1 }",
        "rank r in 0..p { send src to (r + 1) % p tag r }",
        "rank r in 0..p { send src to ((r + 1) % p) ^ 1 }",
        "rank r in 0..p { send 8b to (r + 1) % p }",
        "rank r in 0..p { copy src.part(r, p) to dst.part(r, p)\n copy src[0..2] to dst.part(r, p) }",
        "rank r in 0..p { if src.part(r, p) == src[2..4] { calc 1 } }",
        "rank r in 0..p { copy src[2 * r..2 * r + 3] to dst[0..3] }",
        "rank r in 0..p { copy src[0..7].part(r, p) to dst[0..1] }",
        "rank r in 0..p { calc [1, 1, 1, 2][r] }",
        "rank r in 0..p { call allgather/ring(n: 2, src: src[0..2], dst) on [0, 2, 1, 3] }",
        "implements allreduce(src, dst, sum)\nrank r in 0..p { copy src[0..2] to dst.part(r, p) }",
        "implements scan(src, dst, sum)\nrank r in 0..p { copy src to dst }",
    ] {
        let template = Template::parse("test.goal", format!("{head}{body}")).unwrap();
        assert!(Representative::find(&template, &Instance::new()).is_none(), "{body}");
    }
}

#[test]
fn a_representative_is_predicted_to_take_as_long_as_the_whole() {
    for (text, per_host, n) in
        texts().iter().flat_map(|text| [(text, 1, 16), (text, 1, 160_000), (text, 4, 1600), (text, 16, 1600)])
    {
        let template = Template::parse("test.goal", text.as_str()).unwrap();
        let (instance, machine) =
            (Instance::new().ranks(16).define("n", n), Machine::default().placed(&Hosts::blocks(16, per_host)));
        let whole = model::simulate(&template.instantiate(&instance).unwrap(), &machine).unwrap();
        let per_rank = Representative::find(&template, &instance).unwrap().simulate(&machine).unwrap();
        assert_eq!(per_rank, whole.per_rank(), "{per_host} a host, n = {n}: {text}");
    }
}

#[test]
fn an_optimised_representative_prints_as_a_right_schedule() {
    let mut fired = 0;
    for text in texts() {
        let instance = Instance::new().ranks(4).define("n", if text.contains("n, n]") { 200 } else { 40_000 });
        let template = Template::parse("test.goal", text.as_str()).unwrap();
        let mut machine = Machine::default();
        machine.network.gap_per_byte *= 100.0;
        machine.compute.reduce_per_byte *= 100.0;
        let (optimized, report) =
            Representative::find(&template, &instance).unwrap().optimize(&machine, Pass::ALL).unwrap();
        fired += report.steps.iter().filter(|step| step.outcome == passes::Outcome::Fired).count();
        let whole = parse(&optimized.to_string());
        assert_eq!(verdict(check::check(&whole)), verdict(Ok(report.checked)), "{text}");
        assert_eq!(model::simulate(&whole, &machine).unwrap().finish(), report.predicted_after, "{text}");
    }
    assert!(fired >= 3, "{fired}");
}

#[test]
fn joining_rotated_sums_changes_no_verdict() {
    let is_reduction = |name: &&str| name.starts_with("allreduce/") || name.starts_with("reduce_scatter/");
    let names = Vec::from_iter(library().map(|(name, _)| name).filter(is_reduction));
    let (mut rng, mut joined, mut wrong) = (Rng::with_seed(2), 0, 0);
    for case in 0..1500 {
        let (name, ranks) = (names[case % names.len()], rng.usize(2..9));
        let instance = Instance::new().ranks(ranks).define("n", rng.usize(1..3 * ranks));
        let mut schedule = Template::from_library(name).unwrap().instantiate(&instance).unwrap();
        if rng.bool() && crate::testing::mutate(&mut schedule, &mut rng).is_none() {
            continue;
        }
        let report = check::analyse_with(&schedule, true).map(|(_, report)| report);
        joined += usize::from(report.as_ref().is_ok_and(|report| report.symmetry == Some(SymmetryUsed::RotatedSums)));
        wrong += usize::from(report.is_err());
        assert_eq!(report.is_ok(), symbolic::is_right(&schedule), "{schedule}");
        assert_eq!(verdict(report), verdict(check::check(&schedule)), "{schedule}");
    }
    assert!(joined > 200 && wrong > 200, "{joined}, {wrong}");
}

#[test]
fn a_fault_of_a_representative_is_named_as_rank_zero_has_it() {
    let ring = Template::from_library("allreduce/ring").unwrap().text().replace("(r + 1 - step)", "(r + 2 - step)");
    let (template, instance) =
        (Template::parse("ring.goal", ring).unwrap(), Instance::new().ranks(1000).define("n", 2000));
    insta::assert_snapshot!(Representative::find(&template, &instance).unwrap().check().unwrap_err());
}
