//! The library's schedules for tensors on real data, and what kernels see of regions.

use goalc_schedule::lang::library;

use super::*;

fn load(world: &Communicator, name: &str, instance: &Instance) -> Result<Plan> {
    world.load(&Template::from_library(name)?, instance, Pass::ALL)
}

/// The messages are longer than a ring, and than a chunk of the transposition.
pub fn transpose_a_large_matrix(world: &Communicator) -> Result<()> {
    let (rows, columns, rank, size) = (523, 301, world.rank(), world.size());
    let plan = load(world, "tensor/transpose", &Instance::new().define("rows", rows).define("columns", columns))?;
    let own = |count: usize| rank * count / size..(rank + 1) * count / size;
    let entry = |row: usize, column: usize| (row * columns + column) as f64;
    let src: Vec<f64> = own(rows).flat_map(|row| (0..columns).map(move |column| entry(row, column))).collect();
    let mut dst = vec![0.0; own(columns).len() * rows];
    plan.run([Bind::input("src", &src), Bind::output("dst", &mut dst)])?;
    assert!(dst.into_iter().eq(own(columns).flat_map(|column| (0..rows).map(move |row| entry(row, column)))));
    Ok(())
}

#[test]
fn a_large_matrix_is_transposed_by_every_route() {
    for (options, ranks) in variants().iter().zip([2, 3, 2, 1, 2]) {
        Communicator::threads(ranks, options, transpose_a_large_matrix).unwrap();
    }
}

#[test]
fn the_matrix_products_give_what_three_loops_do() {
    let (m, k, n) = (3, 4, 5);
    let a = |i: usize, l: usize| ((i * 7 + l * 3) % 11) as f64;
    let b = |l: usize, j: usize| ((l * 5 + j) % 13) as f64 - 6.0;
    for (name, ranks, q) in
        [("summa", 10, 3), ("cannon", 9, 3), ("cannon", 1, 1), ("replicated", 8, 2), ("replicated", 18, 3)]
    {
        Communicator::threads(ranks, &options(), |world| {
            let instance = Instance::new().define("m", m).define("k", k).define("n", n);
            let plan = load(world, &format!("tensor/{name}"), &instance)?;
            let (top, left) = (world.rank() / q, world.rank() % q);
            let block = |rows: usize, columns: usize, entry: &dyn Fn(usize, usize) -> f64| -> Vec<f64> {
                let len = if top < q { rows * columns } else { 0 };
                (0..len).map(|at| entry(top * rows + at / columns, left * columns + at % columns)).collect()
            };
            let mut c = block(m, n, &|_, _| 1.0);
            plan.run([
                Bind::input("A", &block(m, k, &a)),
                Bind::input("B", &block(k, n, &b)),
                Bind::output("C", &mut c),
            ])?;
            assert_eq!(c, block(m, n, &|i, j| 1.0 + (0..q * k).map(|l| a(i, l) * b(l, j)).sum::<f64>()), "{name}");
            Ok(())
        })
        .unwrap();
    }
}

#[test]
fn gemm_takes_strides_lists_and_factors_and_yields_to_the_hosts() {
    let text = "num_ranks 1\nin a: f32[2, 3]\ninout c: f32[2, 4]\nrank 0 {\n\
        exec gemm(in a, in permute(a, 1, 0), inout c[.., .. by 2], 0.5, -1.0)\n\
        exec gemm(in a[.., ..0], in permute(a[.., ..0], 1, 0), out c[[1, 0], 1.. by 2])\n}";
    Communicator::threads(1, &options(), |world| {
        let plan = world.compile(&parse(text), Pass::ALL)?;
        let (a, mut c) = ([1_f32, 2.0, 3.0, 4.0, 5.0, 6.0], [1_f32; 8]);
        plan.run([Bind::input("a", &a), Bind::output("c", &mut c)])?;
        assert_eq!(c, [6.0, 0.0, 15.0, 0.0, 15.0, 0.0, 37.5, 0.0]);

        let mut seen = Vec::new();
        let mut own = |arguments: &mut Arguments| {
            seen.push((arguments.output_array::<f32>(2)?.strides().to_vec(), arguments.real(3).ok()));
            Ok(())
        };
        plan.run([Bind::input("a", &a), Bind::output("c", &mut c), Bind::kernel("gemm", &mut own)])?;
        seen.sort_by(|a, b| a.0.cmp(&b.0));
        assert_eq!(seen, [(vec![2, 1], None), (vec![4, 2], Some(0.5))]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_call_that_the_built_in_gemm_cannot_do_says_why() {
    let text = "num_ranks 1\nin a: f64[2, 3]\nout c: f64[2, 2]\nrank 0 { exec gemm(in a, in a, out c) cost 2000000 }";
    let error =
        Communicator::threads(1, &options(), |world| Harness::new(&world.compile(&parse(text), &[])?).map(drop));
    assert!(error.unwrap_err().to_string().contains("these are [2, 3], [2, 3] and [2, 2]"));
    let times = Communicator::threads(1, &options(), |world| {
        Harness::with_stand_ins(&world.compile(&parse(text), &[])?)?.time(1)
    });
    assert!(times.unwrap()[0] >= Duration::from_millis(2));
}

#[test]
fn every_ensure_of_the_library_holds_on_data() {
    for (name, _) in library().filter(|(name, _)| name.starts_with("tensor/")) {
        let (template, instance) = (Template::from_library(name).unwrap(), Instance::new());
        let instance =
            instance.offer("n", 5).offer("m", 3).offer("rows", 19).offer("reach", 3).offer("size", vec![2, 3]);
        let verified = Communicator::threads(8, &options(), |world| {
            let mut harness = Harness::with_stand_ins(&world.load(&template, &instance, Pass::ALL)?)?;
            harness.run()?;
            Ok(harness.verify()? | harness.verify_ensures_on_the_way(&template, &instance, Pass::ALL)?)
        });
        assert_eq!(verified.unwrap(), [true; 8], "{name}");
    }
}

#[test]
fn data_that_breaks_an_ensure_is_noticed() {
    let error = Communicator::threads(2, &options(), |world| {
        let mut harness = Harness::new(&load(world, "tensor/transpose", &Instance::new().define("rows", 4))?)?;
        harness.run()?;
        harness.bytes("dst").unwrap()[8 * 5] ^= world.rank() as u8;
        harness.verify()
    });
    assert!(
        error.unwrap_err().message().starts_with("wrong data: on rank 1, what should be src[1, 3] of rank 0 is not")
    );
}

/// The random schedules overwrite much of what their `ensure`s are about.
#[test]
fn saving_ensured_data_keeps_every_claim_and_adds_no_deadlock() {
    for seed in 0..60 {
        let schedule = parse(&Case::with_regions(seed, 3).text);
        let mut saving = schedule.with_ensured_data_saved().unwrap();
        saving.keep_ensures_of_results().unwrap();
        assert_eq!(goalc_schedule::check::check(&saving).unwrap().ensures, schedule.num_ensures(), "seed {seed}");
    }
}
