//! What statements and expressions mean, and what is said about wrong ones.

use goalc::check::check;
use goalc::lang::{Instance, Template, library};

use crate::{from_library, instantiate};

fn on(ranks: usize, text: &str) -> String {
    instantiate(text, &Instance::new().ranks(ranks)).unwrap().to_string()
}

#[test]
fn expressions() {
    let facts = [
        "-7 / 2 == -4 && 7 / -2 == -4 && -7 % 3 == 2 && 7 % -3 == 1",
        "1 + 2 * 3 == 7 && 1 << 2 + 1 == 8 && 6 & 3 == 2 && (1 | 2 ^ 3 & 4) == 3 && ~5 == -6 && !5 == 0",
        "log2(1) == 0 && log2(9) == 3 && ceil_log2(8) == 3 && ceil_log2(9) == 4 && abs(-3) == 3",
        "min(3, 1, 2) == 1 && max(c) == 5 && len(c) == 4 && c[2] == 4 && find(c, 4) == 2 && find(c, 9) == -1",
        "sum(c[1..3]) == 5 && sum(c[..2]) == 4 && sum(c[2..]) == 9 && len(c[3..1]) == 0",
        "sum([x * x for x in c if x > 1]) == 50",
        "len(a.part(0, 3)) == 3 && a.part(2, 3) == a[6..10] && a[2..][..3] == a[2..5] && a[0..2] != a[1..3]",
        "size_of(c64) == 8 && f32 != f64",
        "2 ** 3 ** 2 == 512 && -2 ** 2 == -4 && (-1) ** 101 == -1 && 2 * 3 ** 2 == 18 && isqrt(24) == 4 && 0 ** 0 == 1",
        "c + [9] + [] == [3, 1, 4, 5, 9] && c[1.. by 2] == [1, 5] && c[[3, 0]] == [5, 3] && c != c[1..]",
        "1.5 * 2 == 3 && -1e-1 != 0.1 && 1 / 2.0 == 0.5",
        "a[.. by 3] == a[[0, 3, 6, 9]] && a[1..8 by 2][1..] == a[3..8 by 2] && a[[1, 0]] != a[..2]",
        "reshape(a, 2, 5)[1] == a[5..] && reshape(a, 2, 5)[.., 1] == a[1.. by 5] && shape(reshape(a, [5, 2])) == [5, 2]",
        "permute(reshape(a, 5, 2), 1, 0) == a[[0, 2, 4, 6, 8, 1, 3, 5, 7, 9]] && len(reshape(a, 5, 2)[..3]) == 6",
        "flat(reshape(a, 2, 5)[.., ..3])[1.. by 2] == a[[1, 5, 7]] && strided(a[1..], 2, [2, 2], [4, 1]) == a[[3, 4, 7, 8]]",
        "shape(reshape(a, 2, 5).part(1, 2)) == [1, 5] && reshape(a, 2, 5).part(1, 5) == a[2..4]",
        "1 || 1 / 0",
        "if 0 { 0 } else if 1 { 1 } else { 1 / 0 }",
        "num_hosts == 2 && host(1) == 1 && ranks_on(1)[0] == 1",
    ];
    for fact in facts {
        let with = |condition| format!("let c = [3, 1, 4, 5]\nin a: u8[10]\nassert {condition}");
        on(2, &with(fact.to_owned()));
        assert!(instantiate(&with(format!("!({fact})")), &Instance::new().ranks(2)).is_err(), "{fact}");
    }
}

#[test]
fn keywords_are_labels_in_classic_files_and_blanks_are_optional() {
    let tight =
        "rank 0 {in:send8bto1tag3cpu1nic 2\ncopy : calc 5\ncopy irequires in\n}\nrank 1 {for:recv 8 b from-1tag-1\n}";
    insta::assert_snapshot!(on(2, tight), @"
    num_ranks 2

    rank 0 {
    l1: send 8b to 1 tag 3 cpu 1 nic 2
    l2: calc 5
    l2 irequires l1
    }

    rank 1 {
    recv 8b from -1 tag -1
    }
    ");
}

#[test]
fn the_words_of_regions_and_claims_are_still_names() {
    let text = "inout of: u8[9]\nlet by = 4\nfn ensure(import) { copy of[..by - 1] to of[by..][..import] }\nrank 0 { ensure(3) }";
    assert!(on(1, text).contains("copy of[0..3] to of[4..7]"));
}

#[test]
fn a_called_schedule_sees_a_strided_region_in_its_own_shape() {
    let text = "in a: f64[4, 6]\nout b: f64[6, 12]\nrank r in 0..3 {
        call allgather/ring(n: 12, src: a[.., .. by 2], dst: permute(b[.., .. by 2], 1, 0))
        for from in 0..3 { ensure permute(b[.., 4 * from..4 * from + 4 by 2], 1, 0) == a[.., .. by 2] of from }
    }";
    assert_eq!(check(&instantiate(text, &Instance::new().ranks(3)).unwrap()).unwrap().ensures, 9);
}

#[test]
fn imported_functions_see_only_each_other_and_are_blamed_in_their_own_file() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    let instantiate = |name: &str, text: &str| {
        write(name, text);
        Template::open(folder.path().join(name))?.instantiate(&Instance::new().ranks(2))
    };
    write("ring.goal", "\u{feff}fn next(r) = (r + 1) % num_ranks\r\nimport \"pass.goal\"\r\n");
    write("pass.goal", "import \"ring.goal\"\nfn pass(x) {\n  send x to next(rank)\n}\nfn peek() = secret");
    let head = "let secret = 1\nimport \"pass.goal\"\nimport \"./ring.goal\"\nin a: u8[2]\n";
    let schedule = instantiate("main.goal", &format!("{head}rank 0 {{ pass(a) }}")).unwrap();
    let unmatched = check(&schedule).unwrap_err().to_string();
    assert!(unmatched.contains("pass.goal:3:3") && unmatched.contains("send a[0..2] to 1"), "{unmatched}");
    for (rest, cause) in [
        ("let b = peek()", "nothing is called `secret`"),
        ("fn next(r) = r", "`next` is defined twice, first in"),
        ("import \"main.goal\"", "may hold only `fn` and `import`"),
    ] {
        let error = instantiate("main.goal", &format!("{head}{rest}")).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn functions_labels_and_blocks_expand_in_file_order() {
    let text = "inout a: i32[rank + 2]
        fn other(r) = 1 - r
        fn pass(region, r) {
          if r == 0 { send region to other(r) } else { recv region from other(r) }
        }
        rank r in 0..2 {
          for i in 0..2 {
            step[i]: pass(a[i], r)
            if i > 0 { step[i] requires step[i - 1] }
          }
          send a[1..1] to r
        }
        rank 1 { exec scale(in a[0], out a[2], -3) cost 40 }";
    insta::assert_snapshot!(on(2, text), @"
    num_ranks 2

    let length_of_a = [2, 3]
    inout a: i32[length_of_a[rank]]

    rank 0 {
      l1: send a[0..1] to 1
      l2: send a[1..2] to 1
      l2 requires l1
    }

    rank 1 {
      l1: recv a[0..1] from 0
      l2: recv a[1..2] from 0
      exec scale(in a[0..1], out a[2..3], -3) cost 40
      l2 requires l1
    }
    ");
}

#[test]
fn a_file_calls_its_neighbour_on_some_ranks_without_mixing_messages() {
    let folder = tempfile::tempdir().unwrap();
    let shift = "param n = 1\ninout x: u8[n]\nrank 0 { send x to 1 }\nrank 1 { recv x from 0 }";
    let main = "num_ranks 3\ninout a: u8[6]
        rank 2 { send a[..2] to 0 }
        rank r in [0, 2] { call \"shift.goal\"(n: 4, x: a[2..]) on [2, 0] }
        rank 0 { recv a[..2] from 2 }";
    std::fs::write(folder.path().join("shift.goal"), shift).unwrap();
    std::fs::write(folder.path().join("main.goal"), main).unwrap();
    let schedule = Template::open(folder.path().join("main.goal")).unwrap().instantiate(&Instance::new()).unwrap();
    check(&schedule).unwrap();
    assert_eq!((schedule.totals().messages, schedule.totals().bytes), (2, 6));
}

#[test]
fn a_printed_schedule_reads_back_the_same() {
    for (name, _) in library() {
        let schedule = from_library(name, &Instance::new().ranks(5));
        assert_eq!(instantiate(&schedule.to_string(), &Instance::new()).unwrap(), schedule, "{name}");
    }
}

#[test]
fn one_rank_of_a_million_is_expanded_alone() {
    let instance = Instance::new().ranks(1 << 20).only_rank(12345).max_operations(100);
    assert_eq!(from_library("allreduce/recursive_doubling", &instance).totals().operations, 60);
    // It has the library's longest recursions.
    assert!(from_library("bcast/circulant", &instance.max_operations(10_000)).totals().operations > 0);
}

#[test]
fn diagnostics_name_the_place_and_the_cause() {
    let explain = |text| instantiate(text, &Instance::new().ranks(3)).expect_err(text).to_string();
    insta::assert_snapshot!(include_str!("rejected.txt").split("---\n").map(explain).collect::<Vec<_>>().join("\n\n"));
}

#[test]
fn deep_and_long_texts_are_refused_before_they_exhaust_the_stack() {
    let many = |piece: &str| piece.repeat(100_000);
    let texts = [
        format!("let a = {}1", many("(")),
        format!("let a = {}1", many("[")),
        format!("let a = {}1", many("-")),
        format!("let a = 1{}", many(" + 1")),
        format!("let a = [1]{}", many("[..]")),
        format!("let a = {}1", many("if ")),
        format!("let a = {}{{ 1 }}", many("if 0 { 0 }\n// or\nelse ")),
        format!("let a = {}{{ 1 }}", many("if 0 { 0 }\n/* or */ else ")),
        format!("let a = {}1{}", format!("{}(", "-".repeat(300)).repeat(60), ")".repeat(60)),
        format!("let a = {}1{}", "(".repeat(60), format!("{})", " + 1".repeat(190)).repeat(60)),
        many("if 1 {\n"),
    ];
    for text in texts {
        let message = instantiate(&text, &Instance::new().ranks(1)).unwrap_err().message().to_owned();
        assert!(message.contains("deep") || message.contains("operators"), "{}: {message}", &text[..40]);
    }
}

#[test]
fn brackets_as_deep_as_allowed_are_parsed_once() {
    let nested = |open: &str, close: &str| format!("{}0{}", open.repeat(60), close.repeat(60));
    for expression in [nested("c[", "]"), nested("abs(", ")"), nested("if 1 { ", " } else { 1 }"), nested("(", ")")] {
        assert!(on(1, &format!("let c = [0]\nrank 0 {{ calc {expression} }}")).contains("calc 0"));
        assert!(instantiate(&format!("let a = {}", expression.replace('0', "0 ?")), &Instance::new()).is_err());
    }
}

#[test]
fn each_recursion_has_its_own_limit() {
    // `leaves(n)` calls itself 2n - 2 times.
    let functions = "fn leaves(n) = if n == 1 { 1 } else { leaves(n / 2) + leaves(n - n / 2) }
        fn both(n) = leaves(n) + leaves(n)
        fn twice(n) { if n > 0 { for i in 0..2 { twice(n - 1) } } else { calc 1 } }
        fn ping(n) = if n == 0 { 1 } else { pong(n - 1) + pong(n - 1) }
        fn pong(n) = ping(n)";
    let expand = |statement: &str, operations| {
        let instance = Instance::new().ranks(1).max_operations(operations);
        instantiate(&format!("{functions}\nrank 0 {{ {statement} }}"), &instance).map(|schedule| schedule.to_string())
    };
    assert!(expand("calc both(50001)", 1_200_000).unwrap().contains("calc 100002"));
    assert!(expand("calc leaves(50002)", 1_300_000).unwrap().contains("calc 50002"));
    for statement in ["calc leaves(50002)", "twice(60)", "calc ping(30)"] {
        let error = expand(statement, 1_200_000).unwrap_err();
        assert!(error.message().contains("recurs past the limit of 100000 calls"), "{statement}: {error}");
    }
}

#[test]
fn ranks_that_work_out_their_roles_at_length_fit_the_limits() {
    let circulant = from_library("bcast/circulant", &Instance::new().ranks(1024).define("n", 1024));
    assert_eq!(circulant.totals().operations, 2046);
    check(&circulant).unwrap();
}

#[test]
fn a_function_that_uses_the_rank_is_worked_out_on_each() {
    let text = "inout uneven: u8[rank + 1]
        fn shared(n) = sum([i for i in 0..n])
        fn own(n) = shared(n) + rank
        fn through_another(n) = own(n)
        fn by_length(n) = shared(n) + len(uneven)
        rank r in 0..3 {
          assert shared(100) == 4950 && shared(101) == 5050
          assert own(100) == 4950 + r && through_another(100) == 4950 + r && by_length(100) == 4951 + r
        }";
    on(3, text);
}

#[test]
fn too_much_work_is_not_called_too_many_operations() {
    let refusal = |text| instantiate(text, &Instance::new().ranks(1).max_operations(10)).unwrap_err().to_string();
    assert!(refusal("let a = [i for i in 0..1 << 40]").starts_with("the schedule's loops and expressions take more"));
    assert!(refusal("rank 0 { for i in 0..99 { calc 1 } }").starts_with("the schedule expands past the limit of 10"));
}
