//! What distributed operations send and wait for, and the schedules that they run.

use goalc::lang::{Template, library};
use goalc::model::Machine;
use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Context, DType, Engine, Form, Inputs, Layout, Program, Ranks, Strategy, Tensor, Traffic};

use crate::distributed::{STRATEGIES, on_ranks, spread};
use crate::oracle::*;

/// The control rounds, and all bytes, of some calls.
fn cost<T>(ranks: &mut Ranks, work: impl FnOnce(&mut Ranks) -> goalc::Result<T>) -> goalc::Result<(T, u64, u64)> {
    let Traffic { bytes, control_rounds, .. } = ranks.traffic();
    let result = work(ranks)?;
    Ok((result, ranks.traffic().control_rounds - control_rounds, ranks.traffic().bytes - bytes))
}

/// A five-point stencil on a square.
fn stencil(side: u64) -> Tensor {
    let neighbours =
        |at: u64| [at.wrapping_sub(side), at.wrapping_sub(1), at, at + 1, at + side].map(|other| [at, other]);
    let entries = Vec::from_iter((0..side * side).flat_map(neighbours).filter(|[_, other]| *other < side * side));
    let indices = [0, 1].map(|mode| Vec::from_iter(entries.iter().map(|at| at[mode])));
    let values = entries.iter().map(|[row, column]| ((row + 2 * column) % 5) as f64 - 1.5).collect();
    Tensor::from_coordinates(&[side * side; 2], &slices(&indices), values).unwrap()
}

#[test]
fn a_first_product_waits_at_most_four_times_and_a_repeat_once() {
    for (strategy, count) in STRATEGIES {
        on_ranks(count, |_, mut ranks| {
            ranks = ranks.strategy(strategy);
            let mut random = Random::new(count as u64);
            for forms in [[Form::Coordinates; 2], [Form::Coordinates, Form::Dense], [Form::Dense; 2]] {
                let a = random.entries(&[4, 300, 2000], 9000, DType::F64).into_form(forms[0])?;
                let b = random.entries(&[200, 2000, 4], 9000, DType::F64).into_form(forms[1])?;
                let expected = nonzeros(&Context::new().contract((&a, &[0, 1, 2]), (&b, &[3, 2, 0]), &[3, 0, 1])?);
                let (a, b) = (ranks.share_out(a)?, ranks.share_out(b)?);
                for most in [4, 1, 1] {
                    let (product, rounds, _) =
                        cost(&mut ranks, |on| on.contract((&a, &[0, 1, 2]), (&b, &[3, 2, 0]), &[3, 0, 1]))?;
                    assert!(rounds <= most, "{strategy}, {forms:?}: {rounds} rounds");
                    assert!(nonzeros(&ranks.gather(&product)?) == expected, "{strategy}, {forms:?}");
                }
            }
            Ok(())
        });
    }
}

/// The second set of values cancels on some ranks, so their partial results lose entries that kept routes have.
#[test]
fn a_repeated_sum_notices_that_terms_have_cancelled() {
    let mut random = Random::new(1);
    let (indices, _) = random.entries(&[150, 60], 1500, DType::F64).to_coordinates::<f64>().unwrap();
    let of_signs = |period: u64| {
        let values = indices[0].iter().zip(&indices[1]).map(|(i, k)| if (i * k) % period == 1 { -1.0 } else { 1.0 });
        Tensor::from_coordinates(&[150, 60], &slices(&indices), values.collect()).unwrap()
    };
    on_ranks(3, |_, ranks| {
        let mut ranks = ranks.strategy(Strategy::SplitSum);
        for matrix in [1, 2, 2, 1, 3].map(of_signs) {
            let a = spread(&mut ranks, &matrix, &Layout::new().blocks(1, 3))?;
            let product = ranks.contract((&a, &[0, 1]), (&a, &[2, 1]), &[0, 2])?;
            assert!(
                nonzeros(&ranks.gather(&product)?)
                    == nonzeros(&contract(&Context::new(), "ik,jk->ij", &matrix, &matrix)?)
            );
        }
        Ok(())
    });
}

#[test]
fn an_iteration_on_a_mesh_sends_its_halo_and_waits_once() {
    let (side, program) = (200, Program::parse("t[i] = A[i,j] * x[j]; y[i] = 0.25 * t[i] + b[i]").unwrap());
    let vector =
        |scale: f64| Tensor::from_dense(&[side * side], (0..side * side).map(|at| scale * (at % 7) as f64).collect());
    let first = Inputs::new().with("A", stencil(side)).with("x", vector(1.0).unwrap()).with("b", vector(0.5).unwrap());
    let step = |inputs: &Inputs| inputs.clone().with("x", Engine::new().eval(&program, inputs).unwrap()["y"].clone());
    let expected = std::iter::successors(Some(first.clone()), |inputs| Some(step(inputs))).nth(5).unwrap();
    for count in [2, 3, 5] {
        on_ranks(count, |_, mut ranks| {
            let mut inputs = Engine::new().on(&mut ranks).share_out(&first)?;
            let plan = Engine::new().on(&mut ranks).plan(&program, &inputs)?;
            for turn in 0..5 {
                let (results, rounds, bytes) = cost(&mut ranks, |on| Engine::new().on(on).run(&plan, inputs.clone()))?;
                inputs.iter_mut().filter(|(name, _)| name == "x").for_each(|(_, x)| *x = results["y"].clone());
                // Each cut has a row of the square on either side, and a round has some hundred bytes for each pair.
                let most = count as u64 * (2 * 8 * side + 600 * count as u64);
                assert!(
                    turn < 2 || rounds == 1 && bytes <= most,
                    "{count} ranks, turn {turn}: {rounds} rounds, {bytes} bytes"
                );
            }
            let x = ranks.gather(&inputs.iter().find(|(name, _)| name == "x").unwrap().1)?;
            assert_eq!(x.to_dense::<f64>()?, expected.get("x").unwrap().to_dense::<f64>()?);
            Ok(())
        });
    }
}

#[test]
fn elementwise_steps_send_no_entries() {
    let program = Program::parse("B[i,j] = tanh(A[i,j]) * A[i,j]; C[i,j] = 2 * B[i,j] - abs(A[i,j])").unwrap();
    for form in [Form::Coordinates, Form::Dense] {
        let a = Random::new(0).entries(&[300, 400], if form == Form::Dense { 110_000 } else { 9000 }, DType::F64);
        let inputs = Inputs::new().with("A", a);
        on_ranks(4, |_, mut ranks| {
            let inputs = Engine::new().on(&mut ranks).share_out(&inputs)?;
            let plan = Engine::new().on(&mut ranks).plan(&program, &inputs)?;
            let before = ranks.traffic();
            let (_, rounds, bytes) = cost(&mut ranks, |on| Engine::new().on(on).run(&plan, inputs))?;
            assert!(
                rounds == 1 && bytes <= 4 * (ranks.traffic().control_bytes - before.control_bytes),
                "{rounds}, {bytes}"
            );
            Ok(())
        });
    }
}

#[test]
fn a_prime_number_of_ranks_sends_little_more_than_the_next() {
    let matrix = Tensor::from_dense(&[620, 620], (0..620 * 620).map(|at| (1 + at % 3) as f32).collect()).unwrap();
    let bytes = [31, 32].map(|count| {
        let on_rank = |world: &Communicator| {
            let mut ranks = Ranks::new(world);
            let a = ranks.share_out(matrix.clone())?;
            cost(&mut ranks, |on| on.contract((&a, &[0, 1]), (&a, &[1, 2]), &[0, 2])).map(|(.., bytes)| bytes as f64)
        };
        Communicator::threads(count, &Options::default(), on_rank).unwrap()[0]
    });
    assert!(bytes[0] <= 1.2 * bytes[1], "{bytes:?}");
}

#[test]
fn ranks_share_the_true_work_of_blocks() {
    let mut random = Random::new(2);
    let sizes = Vec::from_iter((0..60).map(|_| *random.pick(&[&5, &13, &23])));
    // The first rows have far more blocks than the last.
    let keys = (0..60 * 60).map(|at| [at / 60, at % 60]).filter(|[row, _]| random.below(60) > *row as u64 + 10);
    let block =
        |key: [usize; 2]| (key, Vec::from_iter((0..sizes[key[0]] * sizes[key[1]]).map(|at| (1 + at % 4) as f64)));
    let a = Tensor::from_blocks(&[&sizes, &sizes], &Vec::from_iter(keys.map(block))).unwrap();
    let alone = Context::new();
    let expected = nonzeros(&contract(&alone, "ik,kj->ij", &a, &a).unwrap());
    for count in [2, 5, 8] {
        let work = on_ranks(count, |_, mut ranks| {
            let a = ranks.share_out(a.clone())?;
            for _ in 0..2 {
                let (square, rounds, _) = cost(&mut ranks, |on| on.contract((&a, &[0, 1]), (&a, &[1, 2]), &[0, 2]))?;
                let square = ranks.gather(&square)?;
                assert!(rounds == 1 && square.form() == Form::Tiled && nonzeros(&square) == expected);
            }
            Ok(ranks.multiply_adds())
        });
        assert_eq!(work[0].iter().sum::<u64>(), 2 * alone.multiply_adds());
        assert!(work[0].iter().all(|&own| own as f64 <= 2.6 * alone.multiply_adds() as f64 / count as f64), "{work:?}");
    }
}

fn library_text(name: &str) -> &'static str {
    library().find(|(known, _)| *known == name).unwrap().1
}

/// Every parcel goes through rank 0.
fn through_rank_0() -> String {
    let text = library_text("tensor/redistribute");
    let declarations = &text[..text.find("rank r in").unwrap()];
    declarations.to_owned()
        + "scratch hub: u8[sum(counts) * (rank == 0)]
        fn stored(p) = hub[sum(counts[..p])..sum(counts[..p + 1])]
        rank r in 0..num_ranks {
          for p in group(sent, r) {
            send held[place(p)..place(p) + counts[p]] to 0 tag 1
          }
          for p in 0..len(counts) * (r == 0) {
            recv stored(p) from owners[p] tag 1
          }
          for reader in 0..num_ranks * (r == 0) {
            for p in arrivals[group(received, reader)] {
              send stored(p) to reader
            }
          }
          let sizes = counts[arrivals[group(received, r)]]
          for i in 0..len(sizes) {
            recv wanted[sum(sizes[..i])..sum(sizes[..i + 1])] from 0
          }
        }"
}

#[test]
fn a_users_schedule_runs_in_the_place_of_the_librarys() {
    let tensor = Random::new(0).entries(&[90, 80], 2000, DType::F64);
    for (count, form) in [(3, Form::Coordinates), (4, Form::Dense)] {
        on_ranks(count, |_, mut ranks| {
            let rows = spread(&mut ranks, &tensor.clone().into_form(form)?, &Layout::new().blocks(0, count))?;
            let turn = |ranks: &mut Ranks| ranks.redistribute(&rows, &Layout::new().blocks(1, count));
            let (.., direct) = cost(&mut ranks, turn)?;
            ranks.set_schedule("tensor/redistribute", Template::parse("hub.goal", through_rank_0())?)?;
            for name in ["tensor/multiply", "tensor/sum"] {
                ranks.set_schedule(name, Template::parse("copy.goal", library_text(name))?)?;
            }
            let (columns, _, indirect) = cost(&mut ranks, turn)?;
            assert!(
                indirect > direct && nonzeros(&ranks.gather(&columns)?) == nonzeros(&tensor),
                "{direct}, {indirect}"
            );
            ranks = ranks.strategy(Strategy::SplitSum);
            let square = ranks.contract((&rows, &[0, 1]), (&rows, &[2, 1]), &[0, 2])?;
            assert!(
                nonzeros(&ranks.gather(&square)?)
                    == nonzeros(&contract(&Context::new(), "ik,jk->ij", &tensor, &tensor)?)
            );
            Ok(())
        });
    }
}

#[test]
fn a_schedule_that_delivers_something_else_is_refused_before_anything_is_sent() {
    let mutants = [
        (
            "tensor/redistribute",
            "send held[place(p)..place(p) + counts[p]]",
            "send held[..counts[p]]",
            "ends with other data",
        ),
        ("tensor/redistribute", "    recv landing from owners[coming[i]]\n", "", "receive"),
        (
            "tensor/multiply",
            "send held[place(p)..place(p) + counts[p]]",
            "send held[..counts[p]]",
            "is given other data",
        ),
        ("tensor/multiply", "(in panel[..sum(sizes)], stage)", "(in panel[..sum(sizes)], 0)", "is needed"),
        ("tensor/sum", "in  held", "inout held", "must first declare `held`"),
        ("tensor/sum", "exec add", "exec subtract", "calls `subtract("),
    ];
    on_ranks(3, |_, mut ranks| {
        for (name, old, new, cause) in mutants {
            // Without its own claims, only the comparison can find the fault.
            let text = library_text(name).replace(old, new).replace("if is_whole", "if 0");
            let error = ranks.set_schedule(name, Template::parse("mine.goal", text)?).unwrap_err().to_string();
            assert!(
                error.contains(&format!("mine.goal cannot stand in for {name}")) && error.contains(cause),
                "{error}"
            );
        }
        let error = ranks.set_schedule("tensor/summa", Template::open("tensor/summa")?).unwrap_err();
        assert!(error.message().contains("it runs tensor/redistribute, tensor/multiply, tensor/sum"), "{error}");
        Ok(())
    });
}

#[test]
fn a_forecast_without_values_is_near_that_of_a_real_run_and_scales() {
    let program = Program::parse("C[i,k] = A[i,j] * B[j,k]; D[i,l] = C[i,k] * A[k,l] + B[l,i]").unwrap();
    let of_side =
        |side: u64| ["A", "B"].iter().fold(Inputs::new(), |all, name| all.with(name, Tensor::filled(&[side; 2], 1.0)));
    let (inputs, machine) = (of_side(600), Machine::default());
    let real = on_ranks(8, |_, mut ranks| {
        let spread = Engine::new().on(&mut ranks).share_out(&inputs)?;
        let plan = Engine::new().on(&mut ranks).plan(&program, &spread)?;
        ranks.start_forecast();
        Engine::new().on(&mut ranks).run(&plan, spread).map(|_| ranks.forecast())
    });
    let foreseen = Engine::new().forecast(&program, &inputs, 8, &machine).unwrap().seconds;
    assert!((0.8..1.25).contains(&(foreseen / real[0].unwrap())), "{foreseen}, {real:?}");

    let [one, many] =
        [1, 128].map(|ranks| Engine::new().forecast(&program, &of_side(100_000), ranks, &machine).unwrap().seconds);
    assert!((0.7..1.0).contains(&(one / many / 128.0)), "{one}, {many}");
}
