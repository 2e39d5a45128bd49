//! Programs on tensors that lie on a GPU, against the CPU. The tensors are large enough for the tuned kernels, and have
//! rows that are empty, short and long enough to be cut twice.

use goalc::ErrorKind;
use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Context, DType, Device, Engine, Evaluation, Form, Inputs, Norm, Program, Ranks, Tensor};
use rayon::prelude::*;

const NODES: u64 = 6000;

/// Programs whose values may be of any type.
const PRODUCTS: &[&str] = &[
    "r[i] = A[i,j] * x[j]",
    "r[j] = A[i,j] * x[i]",
    "r[i,f] = A[i,j] * X[j,f]",
    "r[j,f] = A[i,j] * Y[i,f]",
    "r[i,f] = H[i,j] * X[j,f]",
    "r[i,j] = A[i,j] * X[i,f] * X[j,f]",
    "r[i,j] = A[i,j] * Y[i,f] * Y[j,f]",
    "r[] = A[i,j] * X[i,f] * X[j,f]",
    "r[i,j,h] = A[i,j] * Q[i,h,d] * Q[j,h,d]",
    "r[j,h,d] = A[i,j] * Q[i,h,e] * Q[j,h,e] * Q[i,h,d]",
    "r[i,k] = A[i,j] * B[j,k]",
    "r[i,k] = B[j,i] * A[j,k]",
    "r[i,k] = H[i,j] * B[k,j]",
    "r[i,j] = B[i,j] * A[i,k] * A[k,j]",
    "r[i,j] = A[i,j] - 2 * B[j,i] + A[i,j] * A[j,i]",
    "r[i] = A[i,i] + A[j,i]",
    "r[f,g] = X[i,f] * Y[i,g]",
    "r[d,i,h] = Q[i,h,d] + 3 * x[i]",
    "r[f] = X[i,f] * X[i,f]",
    "r[] = Q[i,h,d]",
];

/// Programs that need an order.
const SWEEPS: &[&str] = &[
    "r[i] = min(j: x[j] + A[i,j] where A[i,j] else 77)",
    "r[i] = max(j: x[j] + H[i,j] where H[i,j] else -5)",
    "r[j,f] = max(i: A[i,j] * X[i,f])",
    "r[i,k] = min(j: B[i,j] + B[j,k] where B[i,j] * B[j,k])",
    "r[f] = max(i: Y[i,f] where x[i] else 9)",
    "r[i,j] = A[i,j] * (x[i] < x[j])",
    "r[i,j] = maximum(A[i,j], B[i,j]) ** 2",
    "r[i,f] = tanh(X[i,f]) / (2 + sin(x[i]))",
    "s[i,j,h] = (A[i,j] != 0) * Q[i,h,d] * Q[j,h,d] / 16\n\
     top[i,h] = max(j: s[i,j,h] where A[i,j])\n\
     w[i,j,h] = (A[i,j] != 0) * exp(s[i,j,h] - top[i,h])\n\
     total[i,h] = w[i,j,h]\n\
     r[i,h,d] = w[i,j,h] * Q[j,h,d] / total[i,h]",
];

/// `A` has a full row and a full column, `B` is uniform, and `H` has few rows. All are unsorted.
fn inputs(dtype: DType) -> Vec<(&'static str, Tensor)> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut list = |rows: Vec<u64>, columns: Vec<u64>| {
        let mut entries = Vec::from_iter(rows.into_iter().zip(columns));
        random.shuffle(&mut entries);
        let values = Vec::from_iter(entries.iter().map(|_| 1.0 + 2.0 * random.f64()));
        let (rows, columns): (Vec<u64>, Vec<u64>) = entries.into_iter().unzip();
        Tensor::from_coordinates(&[NODES; 2], &[&rows, &columns], values).unwrap()
    };
    let mut random = fastrand::Rng::with_seed(2);
    let mut drawn = |count, skew| Vec::from_iter((0..count).map(|_| (NODES as f64 * random.f64().powi(skew)) as u64));
    let (all, one) = (Vec::from_iter(0..NODES), vec![17; NODES as usize]);
    let a = list([drawn(40_000, 4), one.clone(), all.clone()].concat(), [drawn(40_000, 2), all, one].concat());
    let b = list(drawn(40_000, 1), drawn(40_000, 1));
    let h = list(Vec::from_iter(drawn(900, 1).into_iter().map(|row| row / 100 * 100)), drawn(900, 1));
    let mut dense = |shape: &[u64]| {
        let values =
            (0..shape.iter().product()).map(|_| if random.u8(..8) == 0 { 0.0 } else { 6.0 * random.f64() - 3.0 });
        Tensor::from_dense(shape, values.collect()).unwrap()
    };
    let arrays = [("x", &[NODES][..]), ("X", &[NODES, 64]), ("Y", &[NODES, 7]), ("Q", &[NODES, 4, 8])];
    let phase = Tensor::scalar(num_complex::Complex64::new(1.0, if dtype.is_complex() { 0.5 } else { 0.0 }));
    let typed =
        |tensor: Tensor| Context::new().operate("*".parse().unwrap(), &tensor, &phase).unwrap().cast(dtype).unwrap();
    let named = [("A", a), ("B", b), ("H", h)].into_iter().chain(arrays.map(|(name, shape)| (name, dense(shape))));
    named.map(|(name, tensor)| (name, typed(tensor))).collect()
}

fn on(device: Device, tensors: &[(&str, Tensor)], program: &Program) -> Inputs {
    let used = tensors.iter().filter(|(name, _)| program.takes(name));
    used.fold(Inputs::new(), |inputs, (name, tensor)| inputs.with(name, tensor.to(device).unwrap()))
}

/// The largest difference, as a share of the largest expected value.
fn error(found: &Tensor, expected: &Tensor) -> f64 {
    let difference = Context::new().operate("-".parse().unwrap(), &found.to(Device::Cpu).unwrap(), expected).unwrap();
    difference.norm(Norm::Max) / expected.norm(Norm::Max)
}

#[test]
#[ignore = "needs a GPU"]
fn results_stay_on_the_gpu_equal_those_of_the_cpu_and_repeat_bit_for_bit() {
    for (dtype, tolerance) in [(DType::F64, 1e-13), (DType::F32, 2e-5), (DType::I64, 1e-13), (DType::C128, 1e-13)] {
        let (tensors, sweeps) = (inputs(dtype), if dtype.is_complex() { &[] } else { SWEEPS });
        [PRODUCTS, sweeps].concat().into_par_iter().for_each(|text| {
            let program = Program::parse(text).unwrap();
            let expected = Engine::new().eval(&program, on(Device::Cpu, &tensors, &program)).unwrap();
            let resident = on(Device::Cuda, &tensors, &program);
            let [first, again] = [(); 2].map(|()| Engine::new().eval(&program, &resident).unwrap());
            assert!(!first.explain().contains("on the CPU"), "{}", first.explain());
            assert_eq!((first["r"].device(), first["r"].dtype()), (Device::Cuda, expected["r"].dtype()), "{text}");
            let found = error(&first["r"], &expected["r"]);
            assert!(found <= tolerance, "{text} in {dtype} is off by {found}");
            assert_eq!(error(&again["r"], &first["r"].to(Device::Cpu).unwrap()), 0.0, "{text} in {dtype}");
        });
    }
}

/// Three runs on ranks: the first, one with what that has kept, and one in which ranks keep nothing.
fn runs_on_ranks(
    world: &Communicator,
    engine: &Engine,
    program: &Program,
    inputs: &Inputs,
) -> goalc::Result<Vec<Evaluation>> {
    let mut all = Vec::new();
    for (mut ranks, runs) in [(Ranks::new(world), 2), (Ranks::new(world).reuse(false), 1)] {
        let mut engine = engine.on(&mut ranks);
        let inputs = engine.share_out(inputs)?;
        let plan = engine.plan(program, &inputs)?;
        for _ in 0..runs {
            let results = engine.run(&plan, inputs.clone())?;
            all.push(engine.gather(results)?);
        }
    }
    Ok(all)
}

#[test]
#[ignore = "needs a GPU"]
fn ranks_compute_every_step_on_their_gpus_and_repeat_bit_for_bit() {
    let gpu = Engine::new().device(Device::Cuda);
    let cases = [
        (2, DType::F64, gpu.clone(), true),
        (4, DType::F32, gpu.clone(), true),
        (3, DType::C128, gpu.clone(), false),
        (3, DType::F64, gpu.memory(48 << 20), true),
    ];
    for (count, dtype, engine, shared_memory) in cases {
        let (tensors, sweeps) = (inputs(dtype), if dtype.is_complex() { &[] } else { SWEEPS });
        let mut options = Options::default();
        options.shared_memory = shared_memory;
        // Products of `A` with itself or `B` have too many entries for the limit.
        let texts = [PRODUCTS, sweeps].concat().into_iter().filter(|text| count != 3 || !text.contains("[i,k]"));
        texts.for_each(|text| {
            let program = Program::parse(text).unwrap();
            let inputs = on(Device::Cpu, &tensors, &program);
            let expected = Engine::new().eval(&program, &inputs).unwrap();
            let all = Communicator::threads(count, &options, |world| runs_on_ranks(world, &engine, &program, &inputs));
            let runs = &all.unwrap_or_else(|error| panic!("{text} on {count} ranks: {error}"))[0];
            for run in runs {
                assert!(!run.explain().contains("on the CPU"), "{}", run.explain());
                let found = error(&run["r"], &expected["r"]);
                assert!(found <= if dtype == DType::F32 { 1e-4 } else { 1e-13 }, "{text} on {count} is off by {found}");
            }
            assert_eq!(error(&runs[1]["r"], &runs[0]["r"]), 0.0, "{text} on {count} ranks");
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_zero_annihilates_in_large_products_too() {
    let mut tensors = inputs(DType::F64);
    for (_, tensor) in tensors.iter_mut().filter(|(name, _)| *name == "X") {
        let mut values = tensor.to_dense::<f64>().unwrap();
        values.iter_mut().step_by(9973).for_each(|value| *value = f64::INFINITY);
        *tensor = Tensor::from_dense(tensor.shape(), values).unwrap();
    }
    for text in ["r[i,f] = A[i,j] * x[j] * X[j,f]", "r[i,j] = B[i,j] * X[i,f] * X[j,f]", "r[f,g] = X[i,f] * Y[i,g]"] {
        let program =
            Program::parse(&format!("{text}\nkind[] = isnan(r[{0}]) + 1e6 * isinf(r[{0}])", &text[2..5])).unwrap();
        let [cpu, gpu] =
            [Device::Cpu, Device::Cuda].map(|device| Engine::new().eval(&program, on(device, &tensors, &program)));
        assert_eq!(gpu.unwrap()["kind"].sum(), cpu.unwrap()["kind"].sum(), "{text}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn symmetric_pairs_spare_work_and_are_checked() {
    let mut random = fastrand::Rng::with_seed(3);
    let values = Vec::from_iter((0..13 * 13 * 14 * 14).map(|_| random.f64()));
    let plain = Inputs::new().with("P", Tensor::from_dense(&[13, 13, 14, 14], values).unwrap());
    for sign in ["+", "-"] {
        let text = format!("Q[i,j,a,b] = P[i,j,a,b] {sign} P[j,i,a,b]\nT[i,j,a,b] = Q[i,j,a,b] {sign} Q[i,j,b,a]");
        let given = Engine::new().eval(&Program::parse(&text).unwrap(), &plain).unwrap()["T"].clone();
        let sign = sign.trim_matches('+');
        let declared = format!("symmetry T[i,j,a,b] = {sign}T[j,i,a,b] = {sign}T[i,j,b,a]\n");
        let [program, undeclared] = [&declared, ""]
            .map(|start| Program::parse(&format!("{start}r[i,k,j,l] = T[i,j,a,b] * T[k,l,a,b]")).unwrap());
        let expected = Engine::new().eval(&undeclared, Inputs::new().with("T", given.clone())).unwrap();
        for device in [Device::Cpu, Device::Cuda] {
            let inputs = Inputs::new().with("T", given.to(device).unwrap());
            let found = Engine::new().device(Device::Cuda).eval(&program, inputs).unwrap();
            assert!(error(&found["r"], &expected["r"]) < 1e-14 && found.multiply_adds() * 6 < 13u64.pow(4) * 14 * 14);
        }
        let wrong = Inputs::new().with("T", plain.get("P").unwrap().to(Device::Cuda).unwrap());
        assert_eq!(Engine::new().eval(&program, wrong).unwrap_err().kind(), ErrorKind::Rejected);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_tensor_is_rearranged_on_the_gpu_as_on_the_host() {
    type Change = dyn Fn(&Tensor) -> goalc::Result<Tensor>;
    let changes: [&Change; 8] = [
        &|tensor| tensor.permute(&[1, 0])?.slice(1, 10..5000),
        &|tensor| tensor.slice_by(0, 0..NODES, -7),
        &|tensor| tensor.take(&[0], &[&[17, 3, 17]]),
        &|tensor| tensor.permute(&[1, 0])?.reshape(&[2, tensor.shape()[1], NODES / 2]),
        &|tensor| Tensor::concatenate(&[tensor.slice(0, 9..40)?, tensor.cast(DType::C64)?], 0),
        &|tensor| tensor.slice(0, 0..20)?.broadcast_to(&[3, 20, tensor.shape()[1]]),
        &|tensor| tensor.slice(0, 0..99)?.into_form(Form::Dense)?.into_form(Form::Coordinates),
        &|tensor| {
            Context::new()
                .operate("<".parse()?, tensor, &Tensor::scalar(-1.5))?
                .cast(DType::F32)
                .and_then(|less| Context::new().add(&less, tensor))
        },
    ];
    for (name, tensor) in inputs(DType::F32).into_iter().filter(|(name, _)| ["A", "Y"].contains(name)) {
        let resident = tensor.to(Device::Cuda).unwrap();
        assert_eq!(resident.summary().nnz, tensor.nnz());
        for (number, change) in changes.iter().enumerate() {
            let found = change(&resident).unwrap();
            assert_eq!(
                (found.device(), error(&found, &change(&tensor).unwrap())),
                (Device::Cuda, 0.0),
                "{name}, {number}"
            );
        }
        let again = resident.with_device_array(resident.device_array().unwrap()).unwrap();
        assert_eq!(error(&again, &tensor), 0.0, "{name}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn operands_on_two_devices_and_results_past_the_limit_are_refused() {
    let host = Tensor::from_dense(&[4096], vec![1.0; 4096]).unwrap();
    let resident = host.to(Device::Cuda).unwrap();
    for error in [Context::new().add(&resident, &host), Engine::new().einsum("i,i", &[&host, &resident])] {
        assert!(error.unwrap_err().message().contains("lie on different devices"));
    }
    let sent = Engine::new().device(Device::Cuda).einsum("i,i", &[&host, &resident]).unwrap();
    assert_eq!((sent.device(), sent.sum().re), (Device::Cuda, 4096.0));
    let error = Engine::new().memory(1 << 24).einsum("i,j->ij", &[&resident, &resident]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    let error = Tensor::zeros(&[1 << 32], DType::F32).to(Device::Cuda).unwrap_err();
    assert_eq!(error.message(), "a GPU cannot hold [4294967296]: an extent is 2^32 or more");
}
