//! What the planner of programs promises: saved work, bounded memory, and plans that can be kept and shared out.

use goalc::tensor::{Context, Engine, Evaluation, Inputs, Network, NetworkPlan, NetworkSearch, Plan, Program, Tensor};

use crate::{advised_limit, elements, own_file, random_tensor};

fn inputs(tensors: &[(&str, &[u64], f64)]) -> Inputs {
    (0..).zip(tensors).fold(Inputs::new(), |inputs, (seed, (name, shape, density))| {
        inputs.with(name, random_tensor(shape, *density, seed))
    })
}

fn eval(text: &str, inputs: &Inputs) -> Evaluation {
    Engine::new().eval(&Program::parse(text).unwrap(), inputs).unwrap()
}

#[test]
fn chains_are_reordered_shared_work_is_done_once_and_dead_work_never() {
    let inputs = inputs(&[("A", &[50, 50], 1.0), ("B", &[50, 50], 1.0), ("x", &[50], 1.0)]);
    let work = |text| eval(text, &inputs).multiply_adds();
    assert_eq!(work("C[i,k] = 2 * A[i,j] * B[j,k]\ny[i] = C[i,k] * x[k]"), 2 * 2500);
    assert_eq!(work("y[i] = A[i,j] * B[j,k] * x[k]\nz[a] = x[c] * B[a,b] * B[b,c]"), 3 * 2500);
    assert_eq!(work("C[i,k] = A[i,j] * B[j,k]\nD[k,i] = B[j,k] * A[i,j]"), 125_000);
    let program =
        Program::parse("y[i] = A[i,j] * x[j]\ndead[i] = A[i,j] * missing[j]").unwrap().with_outputs(&["y"]).unwrap();
    assert_eq!(Engine::new().eval(&program, &inputs).unwrap().multiply_adds(), 2500);
}

#[test]
fn a_shared_product_that_no_user_needs_whole_is_never_formed() {
    let inputs = inputs(&[("U", &[20_000, 4], 1.0), ("x", &[20_000], 1.0)]);
    assert!(
        eval("G[i,j] = U[i,k] * U[j,k]\nnorm = G[i,j] * G[i,j]\ny[i] = G[i,j] * x[j]", &inputs).multiply_adds()
            < 1_000_000
    );
}

#[test]
fn a_mask_reaches_through_functions_sums_and_quotients() {
    const N: u64 = 300_000;
    let inputs = inputs(&[("A", &[N, N], 1e-7), ("U", &[N, 2], 1.0), ("b", &[N], 1.0)]);
    let attention = "s[i,j] = U[i,k] * U[j,k] + b[j]\ne[i,j] = exp(s[i,j])\ntotal[i] = nonzero(A[i,j]) * e[i,j]
                     p[i,j] = nonzero(A[i,j]) * e[i,j] / total[i]\nrows[i] = p[i,j]";
    let rows = elements(&eval(attention, &inputs)["rows"]);
    let filled = elements(&eval("filled[i] = nonzero(A[i,j])", &inputs)["filled"]);
    assert!(rows.iter().zip(filled).all(|(sum, entries)| (sum - entries.min(1.0)).abs() < 1e-12));
}

#[test]
fn a_limit_is_met_by_loops_or_refused_with_one_that_would_do() {
    let inputs = inputs(&[("U", &[1500, 8], 1.0)]);
    let program = Program::parse("G[i,j] = U[i,k] * U[j,k]\nr[i] = relu(G[i,j]) + abs(G[j,i])").unwrap();
    let whole = Engine::new().fuse(false).eval(&program, &inputs).unwrap();
    let least = advised_limit(&Engine::new().memory(1000).plan(&program, &inputs).unwrap_err());
    assert!(least < 1 << 20);
    assert!(advised_limit(&Engine::new().memory(least).fuse(false).plan(&program, &inputs).unwrap_err()) > 18_000_000);
    for limit in [least, 4 << 20] {
        assert_eq!(elements(&Engine::new().memory(limit).eval(&program, &inputs).unwrap()["r"]), elements(&whole["r"]));
    }
}

#[test]
fn half_of_a_symmetric_product_is_the_mirror_image_of_the_other() {
    let inputs = inputs(&[("Z", &[200, 23, 30], 1.0), ("w", &[23, 23], 1.0), ("M", &[23, 23], 0.2)]);
    for result in ["r[i,j] = w[i,j] * relu(G[i,a,j,b]) * G[i,b,j,a]", "r[i] = M[i,j] * abs(G[i,a,j,b]) * G[i,b,j,a]"] {
        let program = Program::parse(&format!("G[i,a,j,b] = Z[Q,i,a] * Z[Q,j,b]\n{result}")).unwrap();
        let [whole, mirrored] = [Engine::new().fuse(false), Engine::new().memory(4 << 20)]
            .map(|engine| engine.eval(&program, &inputs).unwrap());
        assert_eq!(elements(&mirrored["r"]), elements(&whole["r"]));
        assert!(
            mirrored.explain().contains("mirror image") && mirrored.multiply_adds() * 10 < whole.multiply_adds() * 7,
            "{}",
            mirrored.explain()
        );
    }
}

#[test]
fn the_rest_is_planned_again_when_an_estimate_is_far_out() {
    let inputs = inputs(&[("A", &[400, 400], 1.0), ("B", &[400, 400], 1.0)]);
    let text = "C[i,k] = A[i,j] * B[j,k]\nS[i,j] = relu(C[i,j] - 450)\nr[i,l] = S[i,j] * A[j,k] * B[k,l]";
    let results = eval(text, &inputs);
    assert!(results.explain().contains("planned again, because S has"), "{}", results.explain());
    let s =
        Engine::new().eval(&Program::parse(text).unwrap().with_outputs(&["S"]).unwrap(), &inputs).unwrap()["S"].clone();
    let [a, b] = [0, 1].map(|seed| random_tensor(&[400, 400], 1.0, seed));
    let times = |x: &Tensor, y: &Tensor| Context::new().contract((x, &[0, 1]), (y, &[1, 2]), &[0, 2]).unwrap();
    assert!(s.nnz() > 0 && elements(&results["r"]) == elements(&times(&times(&s, &a), &b)));
}

#[test]
fn dropping_applies_to_whole_sums_however_they_are_sliced() {
    let inputs = inputs(&[("A", &[30, 40], 0.5), ("B", &[40, 30], 0.5)]);
    let program = Program::parse("r[i] = abs(A[i,j] + B[j,i])").unwrap();
    let exact = elements(&Engine::new().eval(&program, &inputs).unwrap()["r"]);
    let kept: Vec<f64> = exact.iter().map(|&value| if value < 50.5 { 0.0 } else { value }).collect();
    assert!(kept != exact && kept.iter().any(|&value| value > 0.0));
    for engine in [Engine::new(), Engine::new().max_elements(4)] {
        assert_eq!(elements(&engine.drop_below(50.5).eval(&program, &inputs).unwrap()["r"]), kept);
    }
}

fn chain() -> (Program, Inputs) {
    let shapes: [&[u64]; 4] = [&[3, 6], &[6, 5], &[5, 6], &[6, 2]];
    let tensors = [("A", shapes[0], 1.0), ("B", shapes[1], 0.3), ("C", shapes[2], 1.0), ("D", shapes[3], 1.0)];
    (Program::parse("r[i,m] = A[i,j] * B[j,k] * C[k,l] * D[l,m]").unwrap(), inputs(&tensors))
}

#[test]
fn slices_add_up_in_any_grouping() {
    let ((program, inputs), engine) = (chain(), Engine::new());
    let network = engine.network(&program, &inputs).unwrap();
    let by_hand = NetworkPlan::new(&network, vec![[0, 1], [3, 2], [5, 4]], &["m", "j", "k"]).unwrap();
    let whole = elements(&engine.eval(&program, &inputs).unwrap()["r"]);
    for given in [by_hand, NetworkSearch::new().max_elements(2).plan(&network).unwrap()] {
        let plan = engine.plan_along(&program, &inputs, &given).unwrap();
        let count = plan.slices();
        let parts = [[count - 1..count, 0..1], [3..count - 1, 1..3]]
            .map(|slices| engine.run_slices(&plan, &inputs, &slices).unwrap()["r"].clone());
        assert!(elements(&parts[1]) != whole);
        assert_eq!(elements(&Context::new().sum(&parts).unwrap()), whole);
        assert!(engine.run_slices(&plan, &inputs, &[0..1, count..count + 1]).is_err());
    }
}

#[test]
fn plans_travel_as_text_and_fit_only_their_shapes() {
    let ((program, inputs), engine) = (chain(), Engine::new().max_elements(4));
    let plan = engine.plan(&program, &inputs).unwrap();
    let (text, whole) = (plan.to_json(), elements(&Engine::new().eval(&program, &inputs).unwrap()["r"]));
    for plan in [Plan::from_json(&text).unwrap(), engine.autotune(&plan, &inputs, 1).unwrap()] {
        assert_eq!(elements(&engine.run(&plan, &inputs).unwrap()["r"]), whole);
    }
    let refusal = |text: String| Plan::from_json(&text).unwrap_err().to_string();
    assert!(refusal(text.replace("\"order\":2", "\"order\":3")).contains("has been changed"));
    assert!(refusal(text.replace("\"version\":3", "\"version\":4")).contains("has version 4"));
    let other = inputs.with("D", random_tensor(&[6, 3], 1.0, 0));
    assert_eq!(
        engine.run(&plan, other).unwrap_err().message(),
        "the plan was made for `D` as f64 [6, 2], but it is f64 [6, 3]"
    );
}

#[test]
fn the_committed_samples_of_stored_plans_open_and_run() {
    let ((program, inputs), engine) = (chain(), Engine::new());
    let whole = elements(&engine.eval(&program, &inputs).unwrap()["r"]);
    for sample in ["samples/program-plan-v1.json", "samples/network-plan-v1.json"] {
        let plan = engine.read_plan(&own_file(sample), &program, &inputs).unwrap();
        assert!(plan.slices() > 1);
        assert_eq!(elements(&engine.run(&plan, &inputs).unwrap()["r"]), whole);
    }
    let network = Network::read(&own_file("samples/chain.json")).unwrap();
    assert!(NetworkPlan::read(&network, &own_file("samples/network-plan-v1.json")).unwrap().log2_largest() <= 2.0);
}

/// These programs are lowered otherwise than they were in version 1, whose plans name them by a checksum of the graph.
#[test]
fn stored_plans_with_numbers_and_constants_open_and_run() {
    let x = Tensor::from_dense(&[3], vec![1f32, 2.0, 4.0]).unwrap();
    let (inputs, engine) = (Inputs::new().with("x", x), Engine::new());
    for (name, sample, expected) in [
        ("numbers.ein", "numbers-plan-v1.json", [1.0, 6.0, 20.0]),
        ("comparisons.ein", "comparisons-plan-v2.json", [0.0, 0.5, 9007199254740992.0]),
    ] {
        let program = Program::read(&own_file("samples").join(name)).unwrap();
        let plan = engine.read_plan(&own_file("samples").join(sample), &program, &inputs).unwrap();
        assert_eq!(elements(&engine.run(&plan, &inputs).unwrap()["r"]), expected);
        let other = Program::parse(&program.to_string().replace('2', "4")).unwrap();
        assert!(engine.read_plan(&own_file("samples").join(sample), &other, &inputs).is_err());
    }
}

#[test]
fn products_of_many_operands_count_the_matchings_of_a_grid() {
    // Each cell is covered by exactly one of the dominoes on its edges. A 6 x 6 board has 6728 tilings.
    let (mut factors, mut inputs) = (Vec::new(), Inputs::new());
    for (row, column) in (0..36).map(|cell| (cell / 6, cell % 6)) {
        let across = [column - 1, column].into_iter().filter(|c| (0..5).contains(c)).map(|c| format!("h{row}{c}"));
        let edges: Vec<String> = across
            .chain([row - 1, row].into_iter().filter(|r| (0..5).contains(r)).map(|r| format!("v{r}{column}")))
            .collect();
        let one_hot = (0..1u32 << edges.len()).map(|bits| i64::from(bits.count_ones() == 1)).collect();
        inputs.insert(&format!("C{}", edges.len()), Tensor::from_dense(&vec![2; edges.len()], one_hot).unwrap());
        factors.push(format!("C{}[{}]", edges.len(), edges.join(",")));
    }
    let program = Program::parse(&format!("tilings = {}", factors.join(" * "))).unwrap();
    for engine in [Engine::new(), Engine::new().max_elements(32)] {
        assert_eq!(engine.eval(&program, &inputs).unwrap()["tilings"].to_dense::<i64>().unwrap(), [6728]);
    }
}
