//! The Rust blocks of the pages on the runtime and the collectives, each word for word in a test.

use goalc::Result;
use goalc::lang::{Instance, Template};
use goalc::runtime::{Arguments, Bind, Communicator, Options, Plan, scope};

#[test]
fn a_ring_allreduce() -> Result<()> {
    use goalc::lang::{Instance, Template};
    use goalc::passes::Pass;
    use goalc::runtime::{Bind, Communicator, Options};

    let ring = Template::open("allreduce/ring")?;
    let sums = Communicator::threads(3, &Options::default(), |world| {
        let plan = world.load(&ring, &Instance::new().define("n", 2), Pass::ALL)?;
        let mine = [1.0, world.rank() as f64];
        let mut sum = [0.0; 2];
        plan.run([Bind::input("src", &mine), Bind::output("dst", &mut sum)])?;
        Ok(sum)
    })?;
    assert_eq!(sums, [[3.0, 3.0]; 3]);
    Ok(())
}

fn on_two_ranks<T: Send>(template: &Template, body: impl Fn(Plan) -> Result<T> + Sync) -> Result<Vec<T>> {
    Communicator::threads(2, &Options::default(), |world| {
        body(world.load(template, &Instance::new().define("n", 2), &[])?)
    })
}

#[test]
fn a_run_beside_a_computation() -> Result<()> {
    let sums = on_two_ranks(&Template::open("allreduce/ring")?, |plan| {
        let (mine, mut sum) = ([1.0, 2.0], [0.0; 2]);
        let compute_a_little = std::thread::yield_now;

        scope(|scope| {
            let request = scope.start(&plan, [Bind::input("src", &mine), Bind::output("dst", &mut sum)])?;
            while !request.test()? {
                compute_a_little();
            }
            request.wait()
        })?;
        Ok(sum)
    })?;
    assert_eq!(sums, [[2.0, 4.0]; 2]);
    Ok(())
}

#[test]
fn a_kernel() -> Result<()> {
    let text = "param n = 1\nin x: f64[n]\nout y: f64[n]\nrank r in 0..2 { exec square(in x, out y) }";
    let squares = on_two_ranks(&Template::parse("square", text)?, |plan| {
        let (x, mut y) = ([2.0, 3.0], [0.0; 2]);

        let mut square = |arguments: &mut Arguments| {
            let x = arguments.input::<f64>(0)?;
            let y = arguments.output::<f64>(1)?;
            y.iter_mut().zip(x).for_each(|(y, x)| *y = x * x);
            Ok(())
        };
        plan.run([Bind::input("x", &x), Bind::output("y", &mut y), Bind::kernel("square", &mut square)])?;
        Ok(y)
    })?;
    assert_eq!(squares, [[4.0, 9.0]; 2]);
    Ok(())
}

#[test]
fn three_collectives() -> Result<()> {
    use goalc::collective::{Call, Collectives};
    use goalc::runtime::{Communicator, Options};
    use goalc::schedule::Collective;

    Communicator::threads(4, &Options::default(), |world| {
        let collectives = Collectives::new(world);
        let rank = world.rank();

        let gradient = [1.0, rank as f64];
        let mut total = [0.0; 2];
        collectives.run(Call::new(Collective::Allreduce, &gradient, &mut total))?;
        assert_eq!(total, [4.0, 6.0]);

        let mut weights = [rank as f64; 2];
        collectives.run(Call::in_place(Collective::Bcast, &mut weights).root(3))?;
        assert_eq!(weights, [3.0, 3.0]);

        let mine = vec![rank as i32; rank];
        let mut all = [0; 6];
        collectives.run(Call::new(Collective::Allgather, &mine, &mut all).counts(&[0, 1, 2, 3]))?;
        assert_eq!(all, [1, 2, 2, 3, 3, 3]);
        Ok(())
    })?;
    Ok(())
}

#[test]
fn a_view_in_the_builder() -> Result<()> {
    use goalc::schedule::{Builder, ElementType, Role, Subscript, View};

    let mut builder = Builder::new(1);
    let matrix = builder.buffer("matrix", Role::In, ElementType::F64, |_| 12);
    let column = builder.buffer("column", Role::Out, ElementType::F64, |_| 3).region(0..3);
    let last = builder.region(&View::new(matrix, &[3, 4])?.select(&[Subscript::All, Subscript::At(3)])?);
    builder.copy(0, last, column);
    builder.ensure(0, column, last, 0);
    assert_eq!(goalc::check::check(&builder.finish()?)?.ensures, 1);
    Ok(())
}
