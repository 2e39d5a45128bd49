//! What programs mean at the edges, how they may be typed, and what their errors say.

use goalc::tensor::{DType, Engine, Form, Inputs, Program, Tensor};

use crate::{elements, eval_on_ranks};

const INF: f64 = f64::INFINITY;

fn inputs(form: Form) -> Inputs {
    let tensors: [(&str, &[u64], &[f64]); 5] = [
        ("A", &[2, 3], &[1.0, 0.0, 2.0, 0.0, 0.0, -3.0]),
        ("x", &[3], &[1.0, 2.0, 4.0]),
        ("y", &[2], &[10.0, 20.0]),
        ("odd", &[3], &[INF, f64::NAN, 1.0]),
        ("z", &[3], &[0.0, 0.0, 2.0]),
    ];
    let tensor = |shape, values: &[f64]| Tensor::from_dense(shape, values.to_vec()).unwrap().into_form(form).unwrap();
    tensors.into_iter().fold(Inputs::new(), |inputs, (name, shape, values)| inputs.with(name, tensor(shape, values)))
}

#[track_caller]
fn gives(text: &str, expected: &[f64]) {
    for (form, fuse) in [(Form::Dense, true), (Form::Coordinates, true), (Form::Coordinates, false)] {
        let results = Engine::new().fuse(fuse).eval(&Program::parse(text).unwrap(), inputs(form)).unwrap();
        assert_eq!(
            format!("{:?}", Vec::from_iter(elements(&results["r"]).iter().map(|value| value + 0.0))),
            format!("{expected:?}")
        );
    }
}

#[test]
fn terms_sum_their_own_indices_and_repeat_along_the_rest() {
    gives("r[i] = A[i,j] + 1", &[4.0, -2.0]);
    gives("r[i] = (A[i,j] + 1)", &[6.0, 0.0]);
    gives("r[j,i] = x[j] - y[i]", &[-9.0, -19.0, -8.0, -18.0, -6.0, -16.0]);
    gives("r[] = x[i] + y[i]", &[37.0]);
    gives("r = abs(A[i,j]) * -2 / 4", &[-3.0]);
    gives("s = 2 + 1/2\nr[i] = s * y[i] / s / s", &[4.0, 8.0]);
}

#[test]
fn zero_annihilates_and_anything_else_over_zero_is_infinite() {
    gives("r[j] = z[j] * odd[j]", &[0.0, 0.0, 2.0]);
    gives("r[i] = A[i,j] * odd[j] * x[j]", &[INF, -12.0]);
    gives("r[j] = 0 * odd[j] + z[j] / odd[j]", &[0.0, 0.0, 2.0]);
    gives("r[i,j] = A[i,j] / z[j]", &[INF, 0.0, 1.0, 0.0, 0.0, -1.5]);
    gives("r[i] = A[i,j] / z[j]", &[INF, -1.5]);
    gives("r[j] = -1 / z[j]", &[-INF, -INF, -0.5]);
    gives("r[j] = z[j] / 0", &[0.0, 0.0, INF]);
    gives("r[j] = log(z[j] / 2)", &[-INF, -INF, 0.0]);
}

#[test]
fn a_sum_is_a_factor_whose_indices_are_its_own() {
    gives("r[i] = y[i] * (2 - sum(j: A[i,j] * x[j]))", &[-70.0, 280.0]);
    gives("r[i] = sum(j: y[i] * (2 - A[i,j] * x[j]))", &[-30.0, 360.0]);
    gives("r[i] = sum(j: A[i,j] + 1)", &[6.0, 0.0]);
    gives("r[i] = y[i] / sum(i: x[i] + z[i] + 1 / 3)", &[1.0, 2.0]);
    gives("r = sum(i: y[i] * sum(i: x[i])) + sum(i, j: A[i,j] * x[j]) * sum(j: z[j])", &[204.0]);
    gives("r[i] = abs(sum(j: A[i,j])) * x[j]", &[21.0, 21.0]);
    gives("r[i] = x[j] * (A[i,j] + 1) + exp(0 * A[i,j] + 0) * 2", &[22.0, 1.0]);
}

#[test]
fn comparisons_are_those_of_ieee() {
    gives("r[j] = odd[j] >= odd[j]", &[1.0, 0.0, 1.0]);
    gives("r[j] = odd[j] != odd[j]", &[0.0, 1.0, 0.0]);
    gives("r[j] = odd[j] == inf", &[1.0, 0.0, 0.0]);
    gives("r[j] = -inf < -odd[j]", &[0.0, 0.0, 1.0]);
    gives("r[j] = z[j] <= odd[j]", &[1.0, 0.0, 0.0]);
    gives("r[j] = not z[j] > odd[j]", &[1.0, 1.0, 0.0]);
    gives("r[j] = not odd[j] + 2 * not z[j] + 4 * not not z[j]", &[2.0, 2.0, 4.0]);
    gives("r[i,j] = A[i,j] + 1 == z[j] + 1", &[0.0, 1.0, 1.0, 1.0, 1.0, 0.0]);
    gives("r[i] = (A[i,j] < x[j])", &[2.0, 3.0]);
    gives("r[i] = sum(j: A[i,j] * x[j]) > 0", &[1.0, 0.0]);
    gives("r = (1 < 2) + (2 <= 1) + (9007199254740993 > 9007199254740992)", &[2.0]);
}

#[test]
fn comparisons_on_ranks_are_those_of_one_process() {
    for value in
        ["odd[j] >= z[k]", "z[j] == z[k]", "not z[j] < odd[k]", "(x[j] > z[k]) * (j != k)", "sigmoid(z[j]) <= z[k]"]
    {
        let program = Program::parse(&format!("r[j,k] = {value}")).unwrap();
        let alone = Engine::new().eval(&program, inputs(Form::Dense)).unwrap();
        for (ranks, form) in [(2, Form::Dense), (3, Form::Coordinates)] {
            let spread = eval_on_ranks(ranks, &Engine::new(), &program, &inputs(form)).unwrap();
            assert_eq!(elements(&spread["r"]), elements(&alone["r"]), "{value}");
        }
    }
}

#[test]
fn an_index_in_a_comparison_is_its_position() {
    gives("r[i,j] = A[i,j] + (i == j)", &[2.0, 0.0, 2.0, 0.0, 1.0, -3.0]);
    gives("r[i] = x[i] * x[j] * (i < j)", &[6.0, 8.0, 0.0]);
    gives("r[i] = x[j in 1..] * y[i] * (abs(i - j) >= 1)", &[40.0, 40.0]);
    gives("i = 5\nr[i] = x[i] * i * (i + 1 == x[i]) * (i[] == 5)", &[5.0, 10.0, 0.0]);
}

#[test]
fn expressions_that_are_zero_at_zero_stay_sparse() {
    const N: u64 = 1_000_000;
    let a = Tensor::from_coordinates(&[N, N], &[&[0, 5, 7, N - 1], &[3, 5, 2, 0]], vec![1.0, 2.0, 3.0, -4.0]).unwrap();
    let inputs = Inputs::new().with("A", a).with("least", Tensor::filled(&[N], 1.5)).with("t", Tensor::scalar(2.5));
    for (value, count) in [
        ("A[i,j] >= 2", 2),
        ("A[i,j] != A[j,i]", 6),
        ("A[i,j] > A[j,i]", 3),
        ("A[i,j] > least[i]", 2),
        ("t <= A[i,j]", 1),
        ("not A[i,j] < 2", 2),
        ("A[i,j] * (i <= j)", 2),
        ("A[i,j] * (abs(i - j) < 4)", 2),
        ("A[i,j] * not A[j,i]", 3),
        ("A[i,j] * (A[i,j] <= 1)", 2),
        ("A[i,j] + (i == j)", N + 3),
        ("relu(A[i,j] - 1)", 2),
        ("exp(A[i,j]) - 1", 4),
        ("A[i,j] - 1 > 0", 2),
        ("maximum(A[i,j], A[j,i])", 5),
        ("A[i,j] ** 3", 4),
        ("A[i,j] drop 2.5", 2),
        ("min(k: A[i,k] + A[k,j] where A[i,k] * A[k,j])", 2),
    ] {
        let program = Program::parse(&format!("r[i,j] = {value}")).unwrap();
        let results =
            Engine::new().memory(1 << 30).eval(&program, &inputs).unwrap_or_else(|error| panic!("{value}: {error}"));
        assert_eq!(results["r"].nnz(), count, "{value}");
    }
}

#[test]
fn reductions_take_zeros_unless_a_condition_leaves_them_out() {
    gives("r[i] = max(j: A[i,j])", &[2.0, 0.0]);
    gives("r[i] = max(j: A[i,j] where A[i,j])", &[2.0, -3.0]);
    gives("r[j] = min(i: y[i] + A[i,j] where A[i,j] else inf)", &[11.0, INF, 12.0]);
    gives("r[j] = max(i: A[i,j] where A[i,j] else -x[j])", &[1.0, -2.0, 2.0]);
    gives("r[j] = sum(i: y[i] where A[i,j] else 5)", &[10.0, 5.0, 30.0]);
    gives("r[i] = prod(j: A[i,j]) + prod(j: x[j] where A[i,j] * (j >= i))", &[4.0, 4.0]);
    gives("r = max(j: odd[j])", &[f64::NAN]);
    gives("r = prod(j: odd[j] * z[j]) + min(j: odd[j] where x[j] != 2)", &[1.0]);
    gives("r = max(j: x[j in 1..1]) + prod(j: x[j in 1..1])", &[1.0]);
}

#[test]
fn powers_bind_tightest_and_functions_may_take_two_arguments() {
    gives("r[j] = -x[j] ** 2 / 2 ** -1 + z[j] ** 0", &[-1.0, -7.0, -31.0]);
    gives("r[j] = z[j] ** -1", &[INF, INF, 0.5]);
    gives("r[j] = real(x[j] * 2j * 1.5j) + imag((1 + 1j) ** 2)", &[-1.0, -4.0, -10.0]);
    gives("r[j] = maximum(odd[j], 2)", &[INF, f64::NAN, 2.0]);
    gives("r[j] = mod(-x[j], 3) + round(x[j] / 4 + 2)", &[4.0, 3.0, 5.0]);
    gives("r[j] = odd[j] * x[j] drop 5", &[INF, f64::NAN, 0.0]);
}

#[test]
fn an_integer_tensor_gathers_and_scatters() {
    gives("const p[4] = [2, 0, 2, 1]; r[e] = odd[p[e]]", &[1.0, INF, 1.0, f64::NAN]);
    gives("const p[2] = [2, 0]; const q[2] = [1, 0]; r[e] = A[q[e], p[e]] + x[p[q[e]]]", &[-2.0, 5.0]);
    gives("const p[3] = [1, 7, 1]; r[i] = (p[j] == i) * x[j] * y[i]", &[0.0, 100.0]);
}

#[test]
fn a_dense_result_that_cannot_fit_is_refused_by_the_step_that_makes_it_dense() {
    let a = Tensor::from_coordinates(&[10_000_000; 2], &[&[0u32], &[3]], vec![1.0]).unwrap();
    let program = Program::parse("r[i,j] = 2 * exp(A[i,j])").unwrap();
    let error = Engine::new().eval(&program, Inputs::new().with("A", a)).unwrap_err();
    assert!(error.message().contains("= exp(A[i,j])` is a dense tensor of 727.60 TiB"), "{error}");
}

#[test]
fn the_new_words_are_still_names() {
    gives("sum[i] = y[i]\nnot[i] = 1 + sum[i]\nr[i] = not[i] - sum[i] + sum(i: sum[i])", &[31.0, 31.0]);
    gives("inf = 2\nnot = 3\nsum = 4\nf32 = 5\nr[i] = y[i] * inf + not - sum * f32", &[3.0, 23.0]);
    gives("max[i] = y[i]\nwhere = 1\nelse = 2\ndrop = 3\nr = max(i: max[i] where where else else) + drop", &[23.0]);
    gives("const w[3] = [-inf, 0, inf]\nr[j] = w[j] * x[j]", &[-INF, 0.0, INF]);
}

#[test]
fn ranges_and_positions_pick_parts_of_a_mode() {
    gives("range tail = 1..\nr[i] = A[i, j in tail] * y[j]", &[40.0, -60.0]);
    gives("r[i,a] = x[i in ..1] - x[a in 1..3]", &[-1.0, -3.0]);
    gives("B[j,i] = A[i,j] * x[j]\nr[j] = B[j in 1.., 1] + A[0, 2]", &[2.0, -10.0]);
    gives("r[] = x[i in 1..1] + 1", &[1.0]);
}

#[test]
fn declarations_state_shapes_and_spell_out_constants() {
    gives("input A[2, ?]\nconst w[3] = [1, -2,\n .5]\nr[i] = A[i,j] * w[j]", &[2.0, -1.5]);
    gives("const ones[2] = 1\nr[i,k] = y[i] * ones[k]", &[10.0, 10.0, 20.0, 20.0]);
    gives("const S[6, 3, 2] = identity\nr[n] = S[n,j,i] * A[i,j]", &[1.0, 0.0, 0.0, 0.0, 2.0, -3.0]);
}

#[test]
fn types_promote_as_in_numpy() {
    let inputs = Inputs::new().with("n", Tensor::from_dense(&[1], vec![(1i64 << 60) + 1]).unwrap());
    let inputs = inputs.with("f", Tensor::from_dense(&[1], vec![1f32]).unwrap());
    let inputs = inputs.with("c", Tensor::from_dense(&[1], vec![num_complex::Complex32::new(0.0, 2.0)]).unwrap());
    let result = |value: &str| {
        Engine::new().eval(&Program::parse(&format!("r = {value}")).unwrap(), &inputs).unwrap()["r"].clone()
    };
    use DType::{C64, C128, F32, F64, I64};
    let cases =
        [("n[i] / 1", F64), ("n[i] * 2.0", F64), ("sqrt(n[i])", F64), ("0.5 * f[i] + 1", F32), ("f[i] * n[i]", F64)];
    for (value, dtype) in cases
        .into_iter()
        .chain([("c[i] * f[i]", C64), ("c[i] + n[i]", C128), ("abs(c[i])", F32), ("-n[i]", I64)])
        .chain([
            ("2j * f[i]", C64),
            ("2j * n[i]", C128),
            ("n[i] ** 3 + max(i: n[i] where f[i])", I64),
            ("n[i] ** -1", F64),
            ("min(i: n[i] where c[i] else inf)", F64),
            ("f[i] ** 0.5 + maximum(f[i], 0.5)", F32),
        ])
    {
        assert_eq!(result(value).dtype(), dtype, "{value}");
    }
    assert_eq!(result("2 * n[i] - 1").to_dense::<i64>().unwrap(), [(1 << 61) + 1]);
    assert_eq!(elements(&result("real(c[i] * c[i]) + 10 * real(conj(c[i]) * c[i])")), [36.0]);
}

#[test]
fn programs_may_be_typed_in_any_ordinary_way() {
    for text in [
        "\u{feff}// énergie\r\n\r\nt[i]\t=\tA[i,j] * x[j]  \r\nr[i] = t[i] - y[i]",
        "# a comment (\rt[μ] = A[ μ , ν ]*x[ν]; r[i'] = t[i']\u{a0}\u{2212} y[i'];\n",
        "r[i] =\n  A[i,j] *  // first\n\n  x[j]\n  - (\n y[\ni]\n)\n",
        "range[in] = A[in,j] * x[j] * 1.E0\nr[i] = + range[i] + -.1e1 * y[i]",
    ] {
        gives(text, &[-1.0, -32.0]);
    }
}

#[test]
fn errors_name_their_place() {
    let texts = [
        "r[i] = A[i,j] * w[j]",
        "r[i,k] = A[i,j] * x[j]",
        "r[i] = A[i,j] * y[j]",
        "t[j] = A[i,j]\nr[i] = t[i] + y[i]",
        "r[i] = A[i]",
        "r[i] = y[i] + y[i,i]",
        "r[i] = y[i]\nr[i] = x[i]",
        "r[i] = t[i]\nt[i] = x[i]",
        "r[i,i] = x[i]",
        "r[i] = x[i in 1..5]",
        "r[i] = x[i in 0..2] * x[i]",
        "r[i] = x[i in occupied]",
        "r[i] = x[i in 2..1]",
        "r[i] = sinc(x[i])",
        "r[i] = A[i,j] x[j]",
        "r[i] = A[i,j * x[j]",
        "r[i] = (x[i]",
        "r[i] = x[i] *",
        "r[i] += x[i]",
        "r[i] = x[i]^2",
        "r[i] = 1e999 * x[i]",
        "input x[4]\nr[i] = x[i]",
        "const c[2] = [1, 2, 3]\nr[i] = c[i]",
        "const c[?] = 1\nr[i] = c[i]",
        "const c[2, 3] = identity\nr[i] = c[i,j]",
        "r[i,b] = u[i,e] * (F[b,e] - t[m,b] * G[m,e])",
        "r[i] = exp(y[i] / ((1 + A[i,j])))",
        "r[i] = A[i,j] * x[j] > 0",
        "r[i] = 0 < y[i] < 1",
        "r[i] = sum(A[i,j])",
        "r[i] = sum(k: A[i,j])",
        "r[i] = sum(j, j: A[i,j])",
        "r[i] = sum(i: A[i,j] * x[i]) * y[i]",
        "r[i,j] = y[i] * (i < j)",
        "r[i] = c64(y[i]) < 1",
        "r[i] = f64(c64(y[i]))",
        "input y[2]: f16\nr[i] = y[i]",
        "// nothing",
        "r[i] = max(y[i], 0)",
        "r[i] = maximum(y[i])",
        "r[i] = min(j: c64(A[i,j]))",
        "r[i] = erf(1j * y[i])",
        "r[i] = y[i] ** 2 ** 2",
        "r[i] = max(j: A[i,j] else 1)",
        "r[i] = y[i] drop",
        "r[i] = x[y[i]]",
        "const p[2, 2] = [0, 1, 3, 2]\nr[a,b] = x[p[a,b]]",
    ];
    let error = |text| {
        Program::parse(text)
            .and_then(|program| Engine::new().eval(&program, inputs(Form::Dense)))
            .unwrap_err()
            .to_string()
    };
    insta::assert_snapshot!(texts.map(error).join("\n\n"));
}

#[test]
fn limits_are_enforced_and_large_programs_within_them_run() {
    let refusal = |text: String| Program::parse(&text).unwrap_err().message().to_owned();
    assert_eq!(refusal(format!("r = {}1", "(".repeat(100_000))), "parentheses nest at most 64 deep");
    assert_eq!(refusal("r = 1\n".repeat(10_001)), "a program has at most 10000 statements");
    assert_eq!(refusal(format!("r = A[{}i]", "i,".repeat(64))), "a tensor has at most 64 indices");
    assert!(refusal(" ".repeat(5 << 20)).ends_with("at most 4 MiB"));
    gives(&format!("r[i] = {}y[i]{}", "abs(".repeat(64), ")".repeat(64)), &[10.0, 20.0]);
    gives(&format!("r[i] = y[i]{}", " + y[i] - y[i]".repeat(2000)), &[10.0, 20.0]);
    let chain: String = (1..2000).map(|step| format!("t{step}[i] = t{}[i] + 1\n", step - 1)).collect();
    gives(&format!("t0[i] = y[i]\n{chain}r[i] = t1999[i]"), &[2009.0, 2019.0]);
}
