//! The manual's Rust blocks are fragments. Here each stands word for word in a program that checks its result.

use std::path::Path;
use std::process::Command;

use goalc::Result;
use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Engine, Entries, Inputs, Layout, Program, Ranks, ReadOptions, Tensor};

#[test]
fn every_block_stands_here() {
    let bare = |text: &str| -> String {
        text.lines().flat_map(|line| line.split("//").take(1)).flat_map(str::split_whitespace).collect()
    };
    let programs = bare(concat!(include_str!("rust.rs"), include_str!("runtime.rs")));
    for block in super::blocks("rust") {
        assert!(programs.contains(&bare(&block)), "{} lacks:\n{block}", file!());
    }
}

/// They name files by relative paths, so this test starts itself again in a folder that has them.
#[test]
fn they_run() -> Result<()> {
    const INSIDE: &str = "GOALC_TEST_IN_FOLDER";
    if std::env::var_os(INSIDE).is_some() {
        Communicator::threads(8, &Options::default(), |world| distributed(world.clone()))?;
        return tensors().and_then(|()| programs());
    }
    let (folder, mut again) = (super::folder::prepared(), Command::new(std::env::current_exe().unwrap()));
    again.args(["--exact", std::thread::current().name().unwrap()]).env(INSIDE, "1").current_dir(&folder);
    let printed = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(printed.contains("1 passed"), "{printed}");
    Ok(())
}

fn distributed(communicator: Communicator) -> Result<()> {
    let diagonal = Vec::from_iter(0..13_u32);
    let own_entries = Entries::new(&[13, 13], &[&diagonal, &diagonal], vec![1.0; 13])?;

    let mut ranks = Ranks::new(&communicator);
    let a = ranks.assemble(own_entries)?;
    let b = ranks.read("b.mtx", &ReadOptions::new())?;
    let c = ranks.contract((&a, &[0, 1]), (&b, &[1, 2]), &[0, 2])?;
    let c = ranks.redistribute(&c, &Layout::new().blocks(0, 2).cyclic(1, 4))?;
    ranks.write(&c, "c.gtn")?;

    assert_eq!(Tensor::read("c.gtn")?.sum(), 8.0 * Tensor::read("b.mtx")?.sum());
    Ok(())
}

fn tensors() -> Result<()> {
    use goalc::tensor::{Context, Tensor};

    let a = Tensor::from_coordinates(&[2, 2], &[&[0u32, 1], &[1, 0]], vec![2.0, 3.0])?;
    let (i, j, k) = (0, 1, 2);
    let square = Context::new().contract((&a, &[i, j]), (&a, &[j, k]), &[i, k])?;

    assert_eq!(square.to_dense::<f64>()?, [6.0, 0.0, 0.0, 6.0]);
    Ok(())
}

fn programs() -> Result<()> {
    let (b, c, e) = (Tensor::read("water/B.npy")?, Tensor::read("water/C.npy")?, Tensor::read("water/e.npy")?);

    let program = Program::read(Path::new("mp2.ein"))?.with_outputs(&["Emp2"])?;
    let inputs = Inputs::new().with("B", b).with("C", c).with("e", e);
    let engine = Engine::new().memory(1 << 30);
    let plan = engine.plan(&program, &inputs)?;
    let results = engine.run(&plan, &inputs)?;

    assert!((results["Emp2"].sum().re + 0.128_821_783_985).abs() < 1e-11);
    Ok(())
}

#[test]
fn the_first_example_on_tensors_runs() -> Result<()> {
    use goalc::tensor::{Context, Tensor};

    let (rows, columns) = ([0u32, 1, 0], [1u32, 0, 1]);
    let a = Tensor::from_coordinates(&[2, 2], &[&rows, &columns], vec![1.5, 3.0, 0.5])?;
    assert_eq!(a.to_dense::<f64>()?, [0.0, 2.0, 3.0, 0.0]);

    let (i, j, k) = (0, 1, 2);
    let square = Context::new().contract((&a, &[i, j]), (&a, &[j, k]), &[i, k])?;
    assert_eq!(square.to_dense::<f64>()?, [6.0, 0.0, 0.0, 6.0]);
    Ok(())
}
