//! Distributed tensors on threads, against the same operations on one rank.

use std::collections::BTreeSet;

use goalc::ErrorKind;
use goalc::model::Machine;
use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Context, DType, Distributed, Entries, Form, Label, Layout, Ranks, ReadOptions, Strategy, Tensor};
use num_complex::Complex64;

use crate::contraction::{labelled, random_einsum};
use crate::oracle::*;

/// Whether a rank must hold the entry at some coordinates.
type Owns = fn(u64, &[u64]) -> bool;

pub const STRATEGIES: [(Strategy, usize); 8] = [
    (Strategy::Slices, 3),
    (Strategy::ReplicateFirst, 5),
    (Strategy::ReplicateSecond, 2),
    (Strategy::SplitSum, 7),
    (Strategy::KeepResult, 9),
    (Strategy::KeepFirst, 4),
    (Strategy::KeepSecond, 6),
    (Strategy::Grid3d, 8),
];

/// Runs on threads that take themselves to be on a host each if their number is even.
pub fn on_ranks<T: Send>(count: usize, body: impl Fn(usize, Ranks) -> goalc::Result<T> + Sync) -> Vec<T> {
    let mut options = Options::default();
    options.timeout = Some(std::time::Duration::from_secs(120));
    options.machine = count.is_multiple_of(2).then(Machine::default);
    Communicator::threads(count, &options, |world| body(world.rank(), Ranks::new(world))).unwrap()
}

pub fn spread(ranks: &mut Ranks, tensor: &Tensor, layout: &Layout) -> goalc::Result<Distributed> {
    let everywhere = ranks.replicated(tensor.clone())?;
    ranks.redistribute(&everywhere, layout)
}

pub fn random_layout(random: &mut Random, order: usize, mut ranks: usize) -> Layout {
    let mut layout = Layout::new();
    for mode in random.shuffled((0..order).collect()) {
        let parts = 1 + random.below(ranks as u64) as usize;
        let kinds = [Layout::blocks, Layout::balanced, Layout::cyclic, Layout::hashed, |layout: Layout, _, copies| {
            layout.replicated(copies)
        }];
        (layout, ranks) = (random.pick(&kinds)(layout, mode, parts), ranks / parts);
    }
    layout
}

/// The entries that a rank holds, under their coordinates in the whole.
fn held(value: &Distributed) -> Nonzeros {
    let of_block = |(origin, tensor): (&[u64], &Tensor)| {
        let moved = |at: Vec<u64>| Vec::from_iter(at.iter().zip(origin).map(|(index, origin)| index + origin));
        Vec::from_iter(nonzeros(tensor).into_iter().map(|(at, value)| (moved(at), value)))
    };
    value.blocks().flat_map(of_block).collect()
}

#[test]
fn every_layout_redistributes_to_every_other() {
    let new = Layout::new;
    // Each with its copies, and its rule where that is simple.
    let layouts: [(Layout, usize, Option<Owns>); 9] = [
        (new(), 1, Some(|rank, _| rank == 0)),
        (new().blocks(0, 2).blocks(2, 3), 1, Some(|rank, at| rank == at[0] / 6 * 3 + at[2] / 3)),
        (new().edges(1, vec![0, 0, 4, 5]), 1, Some(|rank, at| rank == 1 + at[1] / 4)),
        (new().cyclic(2, 2).replicated(3), 3, Some(|rank, at| rank / 3 == at[2] % 2)),
        (new().replicated(2).cyclic(0, 3), 2, Some(|rank, at| rank % 3 == at[0] % 3)),
        (new().replicated(6), 6, Some(|_, _| true)),
        (new().hashed(0, 5), 1, None),
        (new().balanced(0, 6), 1, None),
        (new().hashed(1, 2).balanced(0, 2), 1, None),
    ];
    for form in [Form::Coordinates, Form::Dense] {
        let tensor = Random::new(0).entries(&[12, 5, 9], 200, DType::C64).into_form(form).unwrap();
        let all = nonzeros(&tensor);
        let by_rank = on_ranks(6, |_, mut ranks| {
            let mut holdings = Vec::new();
            for (from, ..) in &layouts {
                let value = spread(&mut ranks, &tensor, from)?;
                layouts
                    .iter()
                    .try_for_each(|(to, ..)| ranks.redistribute(&value, to).map(|moved| holdings.push(held(&moved))))?;
            }
            Ok(holdings)
        });
        for (pair, (to, copies, owns)) in layouts.iter().cycle().take(layouts.len().pow(2)).enumerate() {
            assert_eq!(by_rank.iter().map(|own| own[pair].len()).sum::<usize>(), copies * all.len(), "{pair}: {to:?}");
            for (at, value) in &all {
                let holders =
                    Vec::from_iter((0..6).filter(|&rank| by_rank[rank as usize][pair].get(at) == Some(value)));
                assert!(
                    holders.len() == *copies && holders.iter().all(|&rank| owns.is_none_or(|owns| owns(rank, at))),
                    "{pair}: {to:?}"
                );
            }
        }
    }
}

#[test]
fn random_pairs_agree_with_the_naive_einsum_on_1_to_9_ranks() {
    for count in 1..=9 {
        on_ranks(count, |_, mut ranks| {
            for seed in (0..20).map(|case| 100 * count as u64 + case) {
                let mut random = Random::new(seed);
                let (operands, out) = random_einsum(&mut random, 2);
                ranks = ranks.strategy(random.pick(&STRATEGIES).0).stages(1 + random.below(3) as usize);
                let [a, b] = [0, 1].map(|side| {
                    spread(&mut ranks, &operands[side].0, &random_layout(&mut random, operands[side].0.order(), count))
                });
                let product = ranks.contract((&a?, &operands[0].1), (&b?, &operands[1].1), &out)?;
                assert_eq!(nonzeros(&ranks.gather(&product)?), naive_einsum(&labelled(&operands), &out), "seed {seed}");
            }
            Ok(())
        });
    }
}

#[test]
fn every_strategy_gives_the_product_in_stages_and_not() {
    let labels: [&[Label]; 3] = [&[0, 1, 2], &[3, 2, 0], &[3, 0, 1]];
    for (strategy, count) in STRATEGIES {
        let remarks = on_ranks(count, |_, mut ranks| {
            ranks = ranks.strategy(strategy);
            let mut random = Random::new(count as u64);
            for (stages, forms) in [(1, [0, 0]), (3, [0, 0]), (2, [0, 2]), (1, [2, 0]), (4, [2, 2])] {
                let a = random.entries(&[4, 40, 900], 5000, DType::F64).into_form(FORMS[forms[0]])?;
                let b = random.entries(&[30, 900, 4], 1500, DType::F64).into_form(FORMS[forms[1]])?;
                let expected = Context::new().contract((&a, labels[0]), (&b, labels[1]), labels[2])?;
                ranks = ranks.stages(stages);
                let (a, b) =
                    (spread(&mut ranks, &a, &Layout::new().blocks(2, count))?, spread(&mut ranks, &b, &Layout::new())?);
                let product = ranks.contract((&a, labels[0]), (&b, labels[1]), labels[2])?;
                assert!(
                    nonzeros(&ranks.gather(&product)?) == nonzeros(&expected),
                    "{strategy}, {stages} stages, {forms:?}"
                );
            }
            Ok(ranks.explain())
        });
        let products = Vec::from_iter(remarks[0].iter().filter(|remark| remark.starts_with("product")));
        assert!(
            products.len() >= 4 && products.iter().all(|remark| remark.contains(&strategy.to_string())),
            "{products:?}"
        );
    }
}

#[test]
fn on_slow_links_a_3d_product_is_right_and_all_ranks_hold_some_of_it() {
    let (mut options, mut machine) = (Options::default(), Machine::default());
    (machine.network.gap_per_byte, machine.network.eager_limit) = (1000.0, 1 << 10);
    options.machine = Some(machine);
    for form in [FORMS[0], FORMS[2]] {
        let a = Random::new(1).entries(&[120, 120], 8000, DType::F64).into_form(form).unwrap();
        let expected = nonzeros(&Context::new().contract((&a, &[0, 1]), (&a, &[1, 2]), &[0, 2]).unwrap());
        let shares = Communicator::threads(8, &options, |world| {
            let mut ranks = Ranks::new(world).strategy(Strategy::Grid3d).stages(3);
            let a = spread(&mut ranks, &a, &Layout::new().blocks(0, 8))?;
            let square = ranks.contract((&a, &[0, 1]), (&a, &[1, 2]), &[0, 2])?;
            assert!(nonzeros(&ranks.gather(&square)?) == expected);
            Ok(held(&square).len())
        });
        assert!(shares.unwrap().iter().all(|&share| share > expected.len() / 16), "{form:?}");
    }
}

#[test]
fn any_rank_adds_entries_anywhere() {
    for shape in [&[][..], &[1], &[30, 4], &[3, 1 << 60]] {
        let part = |rank: usize| Random::new(rank as u64).entries(shape, 50 * (rank % 3), DType::I64);
        let expected = Context::new().sum(&Vec::from_iter((0..5).map(part))).unwrap();
        on_ranks(5, |rank, mut ranks| {
            let whole = ranks.assemble(Entries::from(part(rank)))?;
            assert_eq!(nonzeros(&ranks.gather(&whole)?), nonzeros(&expected));
            assert_eq!((ranks.summary(&whole)?.nnz, ranks.summary(&whole)?.sum), (expected.nnz(), expected.sum()));
            Ok(())
        });
    }
}

/// Rows and columns of very different lengths.
fn skewed(side: u64, count: usize, scale: f64) -> Tensor {
    let mut random = Random::new(3);
    let names = random.shuffled((0..side).collect());
    let indices =
        [(); 2].map(|()| Vec::from_iter((0..count).map(|_| names[(random.fraction().powi(4) * side as f64) as usize])));
    Tensor::from_coordinates(&[side, side], &slices(&indices), vec![scale; count]).unwrap()
}

fn imbalance(work: &[u64]) -> f64 {
    *work.iter().max().unwrap() as f64 * work.len() as f64 / work.iter().sum::<u64>() as f64
}

#[test]
fn products_from_2d_blocks_are_balanced_and_send_less_than_summa() {
    let band = Vec::from_iter((0..600u64).flat_map(|i| (i.saturating_sub(40)..(i + 40).min(600)).map(move |k| [i, k])));
    let indices = [0, 1].map(|mode| Vec::from_iter(band.iter().map(|at| at[mode])));
    let banded = Tensor::from_coordinates(&[600, 600], &slices(&indices), vec![0.5; band.len()]).unwrap();
    for ((matrix, most), side) in
        [(skewed(20_000, 100_000, 1.0), 0.75), (banded, 0.5)].iter().flat_map(|case| [(case, 2), (case, 3)])
    {
        let (bytes, work) = Communicator::threads(side * side, &Options::default(), |world| {
            let mut ranks = Ranks::new(world);
            let a = spread(&mut ranks, matrix, &Layout::new().blocks(0, side).blocks(1, side))?;
            ranks.contract((&a, &[0, 1]), (&a, &[1, 2]), &[0, 2])?;
            Ok((ranks.bytes_sent(), ranks.multiply_adds()))
        })
        .unwrap()
        .swap_remove(0);
        let summa = (2 * (side as u64 - 1) * 16 * matrix.stored()) as f64;
        assert!(
            bytes as f64 <= most * summa && imbalance(&work) <= 1.25,
            "{matrix:?}: {}, {work:?}",
            bytes as f64 / summa
        );
    }
}

#[test]
fn a_repeated_product_sends_only_values_until_its_pattern_changes() {
    for strategy in [Strategy::ReplicateSecond, Strategy::KeepFirst] {
        let folder = tempfile::tempdir().unwrap();
        on_ranks(4, |_, ranks| {
            let (mut ranks, mut costs) =
                (ranks.reuse(true).strategy(strategy).stages(2).emit_goal(folder.path()), Vec::new());
            for matrix in
                [skewed(900, 6000, 1.0), skewed(900, 6000, 2.0), skewed(900, 6000, -3.0), skewed(900, 6001, 1.0)]
            {
                let a = spread(&mut ranks, &matrix, &Layout::new().blocks(1, 4))?;
                let before = ranks.bytes_sent();
                let square = ranks.contract((&a, &[0, 1]), (&a, &[1, 2]), &[0, 2])?;
                costs.push(ranks.bytes_sent() - before);
                assert!(
                    nonzeros(&ranks.gather(&square)?)
                        == nonzeros(&contract(&Context::new(), "ik,kj->ij", &matrix, &matrix)?)
                );
            }
            assert!(costs[1] == costs[2] && 10 * costs[1] < 9 * costs[0].min(costs[3]), "{costs:?}");
            Ok(())
        });
        let names = folder.path().read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        // One for each pattern, and one for the first pattern's values alone.
        assert_eq!(names.filter(|name| name.ends_with("multiply.goal")).count(), 3);
    }
}

#[test]
fn files_are_written_and_read_in_shares() {
    let folder = tempfile::tempdir().unwrap();
    let names = ["t.tns", "t.tns.gz", "t.mtx", "t.npy", "t.npy.gz", "t.npz", "t.gtn", "t.gtn.gz"];
    for (seed, (shape, count)) in (0..).zip([(&[400, 300][..], 150_000), (&[2, 3], 2), (&[], 1), (&[0, 4], 0)]) {
        let tensor = Random::new(seed).entries(shape, count, DType::F64);
        let (expected, ranks_count) = (nonzeros(&tensor), 3 + seed as usize);
        for name in names.into_iter().filter(|&name| name != "t.mtx" || shape.len() == 2) {
            let (ours, alone) = (folder.path().join(name), folder.path().join(format!("alone-{name}")));
            tensor.compact().unwrap().write(&alone).unwrap();
            let held = on_ranks(ranks_count, |_, mut ranks| {
                let value = ranks.read(&alone, &ReadOptions::new())?;
                ranks.write(&value, &ours).map(|()| value.blocks().map(|(_, tensor)| tensor.nnz()).sum::<u64>())
            });
            let back = Tensor::read(&ours).unwrap();
            assert!(back.shape() == shape && nonzeros(&back) == expected, "{name}, {shape:?}");
            assert!(count < 100 || imbalance(&held) < 1.6, "{name}: {held:?}");
        }
    }
    let left: BTreeSet<_> = folder.path().read_dir().unwrap().map(|file| file.unwrap().file_name()).collect();
    assert_eq!(left.len(), 2 * names.len(), "{left:?}");
}

#[test]
fn one_ranks_failure_is_every_ranks_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.tns");
    std::fs::write(&path, "1 1 1\n".repeat(700) + "1 x 1\n" + &"2 2 1\n".repeat(300)).unwrap();
    on_ranks(4, |rank, mut ranks| {
        let error = ranks.read(&path, &ReadOptions::new()).unwrap_err();
        assert!(error.message().contains("line 701: `x` is not an index"), "{error}");

        let shape = [2 + rank as u64 / 3];
        let error = ranks.assemble(Tensor::zeros(&shape, DType::F64).into()).unwrap_err();
        assert_eq!(error.message(), "the ranks' entries differ in shape or type");

        let indices = Vec::from_iter((0..1u64 << 20).map(|index| index << 8));
        let long =
            ranks.replicated(Tensor::from_coordinates(&[1 << 30], &[&indices], vec![Complex64::ONE; 1 << 20])?)?;
        assert_eq!(ranks.contract((&long, &[0]), (&long, &[1]), &[0, 1]).unwrap_err().kind(), ErrorKind::OutOfMemory);

        let error = ranks.redistribute(&long, &Layout::new().blocks(0, 5)).unwrap_err();
        assert_eq!(error.message(), "the layout has 5 ranks, and must have 1 to 4");
        assert_eq!(ranks.summary(&long)?.nnz, 1 << 20, "the ranks can go on");
        Ok(())
    });
}

/// The products differ only in their labels, and each rank uses few of the second operand's entries, so routes are filtered.
#[test]
fn kept_routes_serve_only_the_product_that_they_were_made_for() {
    let mut random = Random::new(3);
    for count in 2..=5 {
        let blocks: Vec<Tensor> =
            (0..count).map(|_| random.entries(&[40, 2_000 / count as u64], 3_000, DType::F64)).collect();
        let placed = blocks.iter().zip(0..).map(|(block, number)| {
            block.embed(&[40 * count as u64, 2_000], &[40 * number, number * block.shape()[1]]).unwrap()
        });
        let a = Context::new().sum(&Vec::from_iter(placed)).unwrap();
        let b = random.entries(&[2_000, 2_000], 6_000, DType::F64);
        let products: [[&[Label]; 2]; 4] =
            [[&[1, 2], &[0, 2]], [&[2, 1], &[0, 2]], [&[1, 2], &[2, 0]], [&[2, 1], &[0]]];
        let expected =
            products.map(|[of_b, out]| nonzeros(&Context::new().contract((&a, &[0, 1]), (&b, of_b), out).unwrap()));
        on_ranks(count, |_, ranks| {
            let mut ranks = ranks.reuse(true).strategy(Strategy::ReplicateSecond);
            let rows = Layout::new().blocks(0, count);
            let (a, b) = (spread(&mut ranks, &a, &rows)?, spread(&mut ranks, &b, &rows)?);
            for ([of_b, out], expected) in products.iter().zip(&expected).cycle().take(2 * products.len()) {
                let product = ranks.contract((&a, &[0, 1]), (&b, of_b), out)?;
                assert!(nonzeros(&ranks.gather(&product)?) == *expected, "{of_b:?} to {out:?} on {count} ranks");
            }
            Ok(())
        });
    }
}

#[test]
fn kept_routes_do_not_depend_on_where_a_dense_tensor_had_zeros() {
    let dense =
        |zero_at: u64| Tensor::from_dense(&[12], (0..12).map(|at| f64::from(at % 3 != zero_at)).collect()).unwrap();
    on_ranks(3, |_, ranks| {
        let mut ranks = ranks.reuse(true);
        for tensor in [dense(0), dense(1), dense(3)] {
            let blocks = spread(&mut ranks, &tensor, &Layout::new().blocks(0, 3))?;
            let dealt = ranks.redistribute(&blocks, &Layout::new().cyclic(0, 3))?;
            assert_eq!(nonzeros(&ranks.gather(&dealt)?), nonzeros(&tensor));
        }
        Ok(())
    });
}
