//! Schedules whose buffers lie on a GPU.

use goalc::device::DeviceArray;
use goalc::lang::{Instance, Parameter, Template};
use goalc::passes::Pass;
use goalc::runtime::{Arguments, Bind, Communicator, Harness, Plan};
use goalc::tensor::{Form, GpuEntries};

use crate::on_hosts_of;

fn verified(ranks: usize, name: &str, definitions: &[(&str, &str)]) {
    let template = Template::open(name).unwrap();
    let instance = definitions
        .iter()
        .fold(Instance::new(), |instance, (name, value)| instance.define(name, value.parse::<Parameter>().unwrap()));
    let on_rank = |world: &Communicator| {
        let mut harness = Harness::new(&world.load(&template, &instance, Pass::ALL)?.on_gpu(&world.gpu()?)?)?;
        harness.run()?;
        harness.verify().and_then(|verdict| harness.time(2).map(|_| verdict))
    };
    // Messages go through mapped memory, through that and the host, and through the host alone.
    let mut unshared = on_hosts_of(ranks);
    unshared.shared_memory = false;
    for options in [on_hosts_of(ranks), on_hosts_of(2), unshared] {
        let verdicts = Communicator::threads(ranks, &options, on_rank);
        assert_eq!(verdicts.unwrap_or_else(|error| panic!("{name}, {definitions:?}: {error}")), vec![true; ranks]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn collectives_give_the_right_data() {
    let names = "allreduce/ring allreduce/rabenseifner allreduce/recursive_doubling bcast/chain bcast/circulant \
                 alltoall/bruck allgather/two_level reduce/binomial reduce_scatter/circulant scan/doubling gather/binomial";
    for name in names.split(' ') {
        [(1, "5"), (3, "0"), (5, "7"), (4, "700001")]
            .into_iter()
            .for_each(|(ranks, n)| verified(ranks, name, &[("n", n)]));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_reduction_of_every_type_gives_the_right_data() {
    for (types, ops) in [("u8 i32 i64 u32 u64", 7), ("f16 bf16 f32 f64", 4), ("c64 c128", 2)] {
        for element in types.split(' ') {
            for op in &["sum", "prod", "min", "max", "and", "or", "xor"][..ops] {
                verified(3, "allreduce/ring", &[("n", "1000"), ("T", element), ("op", op)]);
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn strided_regions_arrive_where_they_are_ensured_to() {
    for element in ["f64", "bf16", "c128"] {
        verified(3, "tensor/transpose", &[("rows", "1301"), ("columns", "2003"), ("T", element)]);
        verified(4, "tensor/halo", &[("n", "9"), ("width", "2"), ("reach", "3"), ("T", element)]);
        verified(4, "tensor/block_cyclic", &[("size", "3,5"), ("T", element)]);
    }
}

/// The inputs are small whole numbers, so every order of summation gives the same bits.
#[test]
#[ignore = "needs a GPU"]
fn gemm_gives_what_it_does_on_the_processor() {
    let strided = "param T = f64\nin A: T[5, 7]\nin B: T[6, 7]\ninout C: T[5, 12]\nrank r in 0..num_ranks {\n\
        exec gemm(in A, in permute(B, 1, 0), inout C[.., .. by 2], 0.5, -2.0)\n\
        exec gemm(in A[[4, 0, 2], ..6], in B[.., 1..4], out C[..3, [5, 1, 3]], 3.0)\n\
        exec gemm(in A[..2, ..0], in B[..0, ..2], out C[3.., 1..4 by 2])\n}";
    let templates =
        [Template::parse("strided", strided), Template::open("tensor/summa"), Template::open("tensor/cannon")];
    for (template, element) in
        templates.map(Result::unwrap).iter().flat_map(|each| ["f32", "f64", "c64", "c128"].map(|t| (each, t)))
    {
        let instance = Instance::new().define("T", element.parse::<Parameter>().unwrap());
        let instance = instance.offer("m", 33).offer("k", 20).offer("n", 47);
        let on_rank = |world: &Communicator| {
            let plan = world.load(template, &instance, Pass::ALL)?;
            let product = |plan: &Plan| {
                let (mut harness, mut rng) = (Harness::new(plan)?, fastrand::Rng::with_seed(world.rank() as u64));
                let is_single = matches!(element, "f32" | "c64");
                for name in ["A", "B", "C"] {
                    for real in harness.bytes(name).unwrap().chunks_mut(if is_single { 4 } else { 8 }) {
                        match (rng.i8(1..20), is_single) {
                            (value, true) => real.copy_from_slice(&f32::from(value).to_ne_bytes()),
                            (value, false) => real.copy_from_slice(&f64::from(value).to_ne_bytes()),
                        }
                    }
                }
                harness.run().map(|()| harness.bytes("C").unwrap().to_vec())
            };
            Ok(product(&plan)? == product(&plan.on_gpu(&world.gpu()?)?)?)
        };
        assert_eq!(Communicator::threads(4, &on_hosts_of(2), on_rank).unwrap(), [true; 4], "{element}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_queues_its_work_between_messages() {
    let text = "in mine: f64[4]\nout result: f64[2]\nscratch theirs: f64[4]\nscratch sums: f64[2]\n\
                rank r in 0..2 {\nsend mine to 1 - r\nrecv theirs from 1 - r\nexec add_pairs(in theirs, out sums)\n\
                send sums to 1 - r\nrecv result from 1 - r\n}";
    let template = Template::parse("pairs.goal", text).unwrap();
    let on_rank = |world: &Communicator| {
        let (gpu, on_host) = (world.gpu()?, world.load(&template, &Instance::new(), Pass::ALL)?);
        let pairs = GpuEntries::new(&gpu, &[2], &[gpu.upload(&[0, 0, 1, 1])?])?.pattern(Form::Coordinates)?;
        let mut add_pairs = |arguments: &mut Arguments| {
            assert!(arguments.input::<f64>(0).is_err());
            #[expect(unsafe_code)]
            // SAFETY: a kernel's regions last until what it has queued has finished.
            let array =
                |(start, len): (*mut u8, i64)| unsafe { DeviceArray::<f64>::from_raw(start.cast(), len as usize) };
            let arrays: Vec<_> = arguments.raw().map(array).collect();
            pairs.assemble(&arrays[0], &arrays[1])
        };
        let (mine, result) = (gpu.upload(&[1.0, 2.0, 3.0, world.rank() as f64])?, gpu.allocate::<f64>(2)?);
        let binds =
            [Bind::device("mine", &mine), Bind::device("result", &result), Bind::kernel("add_pairs", &mut add_pairs)];
        on_host.on_gpu(&gpu)?.run(binds)?;
        gpu.download(&result)
    };
    assert_eq!(Communicator::threads(2, &on_hosts_of(2), on_rank).unwrap(), [[3.0, 3.0], [3.0, 4.0]]);
}

#[test]
#[ignore = "needs a GPU"]
fn memory_of_the_wrong_kind_is_refused() {
    let gpu = goalc::device::Gpu::open(0).unwrap();
    let (template, array) = (Template::open("bcast/chain").unwrap(), gpu.allocate::<f64>(1).unwrap());
    let on_rank = |world: &Communicator| {
        world.load(&template, &Instance::new().define("n", 1), &[])?.run([Bind::device("data", &array)])
    };
    let error = Communicator::threads(1, &on_hosts_of(1), on_rank).unwrap_err();
    assert_eq!(error.message(), "`data` is bound to memory of a GPU, but the plan is for that of the host");
}
