//! Programs on a GPU. The corpus has its cases beside the CPU's.

use goalc::tensor::{DType, Device, Engine, Form, Inputs, Program, Tensor};
use rayon::prelude::*;

use crate::command::{folder, goalc};
use crate::random::{cases, check};
use crate::{elements, eval_on_ranks, random_tensor};

#[test]
#[ignore = "needs a GPU"]
fn random_programs_agree_whole_in_pieces_and_on_ranks() {
    let engine = Engine::new().device(Device::Cuda);
    // Most of the time goes to compiling each formula's kernel.
    Vec::from_iter(cases()).into_par_iter().for_each(|(seed, case, program)| {
        let explanation = check(seed, case, engine.eval(&program, &case.inputs));
        assert!(!explanation.contains("on the CPU"), "{explanation}");
        check(seed, case, engine.clone().fuse(false).eval(&program, &case.inputs));
        let plans = [50, 400].map(|most| Engine::new().max_elements(most).plan(&program, &case.inputs));
        plans.iter().flatten().take(1).for_each(|plan| drop(check(seed, case, engine.run(plan, &case.inputs))));
        if seed % 10 == 0 {
            check(seed, case, eval_on_ranks(2 + seed as usize / 10 % 3, &engine, &program, &case.inputs));
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn types_and_dropping_are_as_on_the_cpu_and_its_steps_are_named() {
    let program = Program::parse("P[i,k] = A[i,j] * B[j,k]\nQ[i,k] = tanh(P[i,k]) + abs(A[i,k])").unwrap();
    for (dtype, density) in
        [DType::F32, DType::I64, DType::C128].into_iter().flat_map(|dtype| [(dtype, 0.02), (dtype, 1.0)])
    {
        let a = random_tensor(&[60, 60], density, 1).cast(dtype).unwrap();
        let inputs = Inputs::new().with("A", a).with("B", random_tensor(&[60, 60], density, 2));
        let [cpu, gpu] = [Device::Cpu, Device::Cuda]
            .map(|on| Engine::new().device(on).drop_below(1.5).eval(&program, &inputs).unwrap());
        assert!(cpu["Q"].nnz() > 0 && cpu["Q"].dtype() == gpu["Q"].dtype());
        assert!(elements(&cpu["Q"]).iter().zip(elements(&gpu["Q"])).all(|(x, y)| (x - y).abs() < 1e-12), "{dtype}");
        let remark = "runs on the CPU, because the GPU has no kernel for it";
        assert_eq!(gpu.explain().contains(remark), dtype == DType::C128, "{}", gpu.explain());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn comparisons_and_sigmoid_treat_infinities_and_nan_as_the_cpu_does() {
    const VALUES: [f64; 7] = [f64::NEG_INFINITY, -200.0, 0.0, 1.0, 200.0, f64::INFINITY, f64::NAN];
    let pairs = Vec::from_iter(VALUES.into_iter().flat_map(|left| VALUES.map(|_| left)));
    let compared = ["<", "<=", ">", ">=", "==", "!="]
        .into_iter()
        .flat_map(|comparison| ["A[j,i]", "1", "-inf"].map(|other| format!("f64(A[i,j] {comparison} {other})")));
    for value in compared.chain(["sigmoid(A[i,j])".to_owned(), "f64(not A[i,j] < A[j,i])".to_owned()]) {
        let program = Program::parse(&format!("r[i,j] = {value}")).unwrap();
        for (dtype, form) in [(DType::F32, Form::Dense), (DType::F64, Form::Dense), (DType::F64, Form::Coordinates)] {
            let a = Tensor::from_dense(&[7, 7], pairs.clone()).unwrap().cast(dtype).unwrap().into_form(form).unwrap();
            let inputs = Inputs::new().with("A", a);
            let [cpu, gpu] =
                [Device::Cpu, Device::Cuda].map(|on| Engine::new().device(on).eval(&program, &inputs).unwrap());
            let agree = |(x, y): (f64, f64)| x.is_nan() && y.is_nan() || (x - y).abs() <= 1e-6 * x.abs();
            assert!(elements(&cpu["r"]).into_iter().zip(elements(&gpu["r"])).all(agree), "{value} in {dtype}");
            assert!(!gpu.explain().contains("on the CPU"), "{}", gpu.explain());
        }
    }
}

#[test]
fn without_a_gpu_the_command_says_so() {
    let folder = folder();
    for line in ["eval p.ein --inputs .", "contract ij,jk->ik A.tns B.MTX --ranks 2", "run allreduce/ring --ranks 2"] {
        let (status, _, message) = goalc(&folder, &format!("{line} --device cuda"));
        let expected = if goalc::device::Gpu::count().is_ok() { (0, false) } else { (1, true) };
        assert_eq!((status, message.starts_with("error: cannot use a GPU: ")), expected, "{line}: {message}");
    }
}
