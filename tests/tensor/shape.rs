//! Shape operations and broadcasting operators in every form and on ranks, against arithmetic on coordinates.

use fastrand::Rng;
use goalc::ErrorKind;
use goalc::tensor::{Context, DType, Distributed, Form, Function, Ranks, Tensor};
use num_complex::Complex64;

use crate::distributed::{on_ranks, random_layout, spread};
use crate::oracle::*;
use crate::structured::Structured;

#[derive(Debug)]
enum Change {
    Reshape(Vec<u64>),
    Permute(Vec<usize>),
    Broadcast(Vec<u64>),
    Slice(usize, u64, u64, i64),
    Take(Vec<usize>, Vec<Vec<u64>>),
    Double(usize),
    /// A function that keeps zero or not, and is neither odd nor even.
    Map(Function),
}

impl Change {
    fn random(random: &mut Random, shape: &[u64]) -> Self {
        let modes = random.shuffled((0..shape.len()).collect());
        match random.below(if shape.is_empty() { 4 } else { 8 }) {
            0 => Self::Permute(modes),
            1 => Self::Map(random.pick(&[Function::Relu, Function::Exp])),
            2 => {
                let stretched = [1].iter().chain(shape).map(|&own| if own == 1 { random.below(4) } else { own });
                Self::Broadcast(stretched.collect())
            }
            3 | 4 => {
                let (mut left, mut extents) = (shape.iter().product::<u64>(), Vec::new());
                for _ in 0..random.below(4) {
                    let divisor = random.pick(&Vec::from_iter((1..=left.max(2)).filter(|d| left % d == 0)));
                    extents.push(divisor);
                    left /= divisor;
                }
                extents.push(left);
                Self::Reshape(random.shuffled(extents))
            }
            5 => {
                let ends = [(); 2].map(|()| random.below(shape[modes[0]] + 1));
                Self::Slice(modes[0], ends[0].min(ends[1]) / 2, ends[0].max(ends[1]), random.pick(&[1, 2, 3, -1, -2]))
            }
            6 => Self::Double(modes[0]),
            _ => {
                let modes = modes[..1 + random.below(modes.len().min(2) as u64) as usize].to_vec();
                let count = if shape.contains(&0) { 0 } else { random.below(9) };
                let lists = modes.iter().map(|&mode| (0..count).map(|_| random.below(shape[mode])).collect()).collect();
                Self::Take(modes, lists)
            }
        }
    }

    fn of(&self, tensor: &Tensor) -> goalc::Result<Tensor> {
        match self {
            Self::Reshape(shape) => tensor.reshape(shape),
            Self::Permute(modes) => tensor.permute(modes),
            Self::Broadcast(shape) => tensor.broadcast_to(shape),
            &Self::Slice(mode, start, end, step) => tensor.slice_by(mode, start..end, step),
            Self::Take(modes, lists) => tensor.take(modes, &slices(lists)),
            &Self::Double(mode) => Tensor::concatenate(&[tensor.clone(), tensor.clone()], mode),
            &Self::Map(function) => tensor.map_values(&|values| Context::new().apply(function, values)),
        }
    }

    fn on(&self, ranks: &mut Ranks, value: &Distributed) -> goalc::Result<Distributed> {
        match self {
            Self::Reshape(shape) => ranks.reshape(value, shape),
            Self::Permute(modes) => ranks.permute(value, modes),
            Self::Broadcast(shape) => ranks.broadcast_to(value, shape),
            &Self::Slice(mode, start, end, step) => ranks.slice_by(value, mode, start..end, step),
            Self::Take(modes, lists) => ranks.take(value, modes, &slices(lists)),
            &Self::Double(mode) => ranks.join(&[value.clone(), value.clone()], mode),
            &Self::Map(function) => ranks.map_values(value, &|values| Context::new().apply(function, values)),
        }
    }

    /// Where the result's element number `number`, at `point`, comes from.
    fn source(&self, old: &[u64], number: usize, point: &[u64]) -> Vec<u64> {
        let mut at = point.to_vec();
        match self {
            Self::Reshape(_) => at = points(old).nth(number).unwrap(),
            Self::Permute(modes) => modes.iter().zip(point).for_each(|(&mode, &index)| at[mode] = index),
            Self::Broadcast(_) => at = point[1..].iter().zip(old).map(|(index, extent)| index % extent).collect(),
            &Self::Slice(mode, start, end, step) => {
                at[mode] = (if step > 0 { start } else { end - 1 }).wrapping_add_signed(step * point[mode] as i64);
            }
            Self::Take(modes, lists) => {
                let chosen = at.remove(*modes.iter().min().unwrap()) as usize;
                let mut rest = at.into_iter();
                let index = |mode| modes.iter().position(|&own| own == mode).map(|list| lists[list][chosen]);
                at = (0..old.len()).map(|mode| index(mode).or_else(|| rest.next()).unwrap()).collect();
            }
            &Self::Double(mode) => at[mode] %= old[mode],
            Self::Map(_) => {}
        }
        at
    }

    fn check(&self, tensor: &Tensor, found: &Tensor) {
        let mut given = tensor.clone().into_form(Form::Dense).unwrap();
        if let &Self::Map(function) = self {
            given = Context::new().apply(function, &given).unwrap();
        }
        let elements = nonzeros(&given);
        let value = |(number, point): (usize, Vec<u64>)| {
            Some((point.clone(), *elements.get(&self.source(tensor.shape(), number, &point))?))
        };
        let wanted: Nonzeros = points(found.shape()).enumerate().filter_map(value).collect();
        assert_eq!((nonzeros(found), found.dtype()), (wanted, given.dtype()), "{self:?} of {tensor:?}");
    }
}

#[test]
fn every_form_is_rearranged_alike() {
    for seed in 0..1500 {
        let random = &mut Random::new(seed);
        let (shape, dtype) = (random.shape(3), random.pick(&DTYPES));
        let tensor = random.tensor(&shape, dtype);
        let change = Change::random(random, &shape);
        let found = change.of(&tensor).unwrap();
        change.check(&tensor, &found);
        if matches!(change, Change::Reshape(_) | Change::Slice(..) | Change::Take(..)) {
            assert_eq!(found.form() == Form::Dense, tensor.form() == Form::Dense, "{change:?} of {tensor:?}");
        }
    }
}

#[test]
fn tiles_are_rearranged_as_tiles() {
    let mut tiled = 0;
    for seed in 0..600 {
        let random = &mut Random::new(seed);
        let shape = random.pick(&[&[6, 6][..], &[4, 4, 6], &[3, 4, 3, 4], &[12], &[1, 8, 8]]);
        let tensor = Structured::new(&mut Rng::with_seed(seed), shape, random.pick(&DTYPES)).tensor();
        let change = Change::random(random, shape);
        let found = change.of(&tensor).unwrap();
        change.check(&tensor, &found);
        tiled += usize::from(found.form() == Form::Tiled);
    }
    assert!(tiled > 250, "only {tiled} results were tiled");

    let blocks = Tensor::from_blocks(&[[4, 4], [4, 4], [4, 4]], &[([0, 1, 0], [1.0; 64]), ([1, 0, 1], [2.0; 64])]);
    let matrix = blocks.unwrap().reshape(&[64, 8]).unwrap();
    for tensor in [&matrix, &matrix.reshape(&[8, 8, 2, 4]).unwrap()] {
        assert_eq!((tensor.form(), tensor.stored()), (Form::Tiled, 128));
    }
}

#[test]
fn ranks_rearrange_in_any_layout() {
    on_ranks(3, |_, mut ranks| {
        for seed in 0..200 {
            let random = &mut Random::new(seed);
            let (shape, dtype) = (random.shape(3), random.pick(&DTYPES));
            let mut tensor = random.tensor(&shape, dtype);
            let mut value = spread(&mut ranks, &tensor, &random_layout(random, shape.len(), 3))?;
            for _ in 0..2 {
                let change = Change::random(random, tensor.shape());
                value = change.on(&mut ranks, &value)?;
                let found = ranks.gather(&value)?;
                assert_eq!(found.shape(), change.of(&tensor)?.shape());
                change.check(&tensor, &found);
                tensor = found;
            }
        }
        Ok(())
    });
}

#[test]
fn operators_broadcast() {
    type Oracle = fn(f64, f64) -> f64;
    let operators: [(&str, Oracle); 8] = [
        ("+", |x, y| x + y),
        ("-", |x, y| x - y),
        ("*", |x, y| x * y),
        ("/", |x, y| if x == 0.0 { 0.0 } else { x / y }),
        ("<", |x, y| f64::from(x < y)),
        (">=", |x, y| f64::from(x >= y)),
        ("==", |x, y| f64::from(x == y)),
        ("!=", |x, y| f64::from(x != y)),
    ];
    for seed in 0..800 {
        let random = &mut Random::new(seed);
        let shape = random.shape(3);
        let [a, b] = [(); 2].map(|()| {
            let kept = &shape[random.below(shape.len() as u64 + 1) as usize / 2..];
            let (own, dtype) =
                (Vec::from_iter(kept.iter().map(|&e| random.pick(&[e, e, 1]))), random.pick(&DTYPES[..3]));
            random.tensor(&own, if dtype == DType::F32 { DType::F64 } else { dtype })
        });
        let (symbol, oracle) = random.pick(&operators);
        let found = Context::new().operate(symbol.parse().unwrap(), &a, &b).unwrap();
        let elements = [&a, &b].map(|tensor| (tensor.shape(), nonzeros(tensor)));
        let wanted = points(found.shape()).map(|point| {
            let [x, y] = elements.each_ref().map(|(own, values)| {
                let at = point[point.len() - own.len()..].iter().zip(*own).map(|(index, extent)| index % extent);
                values.get(&Vec::from_iter(at)).map_or(0.0, |value| value.re)
            });
            (point, Complex64::from(oracle(x, y)))
        });
        assert_eq!(nonzeros(&found), without_zeros(wanted), "{a:?} {symbol} {b:?}");
    }
}

#[test]
fn huge_shapes_cost_what_their_entries_do_and_wrong_ones_are_named() {
    const LONG: u64 = 1 << 50;
    let a = sparse(&[LONG, 6, LONG], &[(&[5, 4, LONG - 1], 2.0), (&[LONG - 2, 1, 0], 3.0)]);
    let split = a.reshape(&[LONG, 2, 3, LONG]).unwrap();
    let found = split.reshape(&[2 * LONG, 3 * LONG]).unwrap().slice_by(0, 0..2 * LONG, -4).unwrap();
    assert_eq!(nonzeros(&found), nonzeros(&sparse(&[LONG / 2, 3 * LONG], &[(&[LONG / 2 - 3, 2 * LONG - 1], 2.0)])));
    let row = sparse(&[LONG], &[(&[0], 2.0)]);
    assert_eq!(Context::new().operate("/".parse().unwrap(), &a, &row).unwrap().stored(), 2);

    let message = |result: goalc::Result<Tensor>| result.unwrap_err().message().to_owned();
    assert!(message(row.reshape(&[7, LONG / 8])).starts_with("cannot reshape"));
    assert!(message(a.reshape(&[LONG + 1, 6, LONG - 1])).contains("2^64 elements"));
    assert!(message(a.take(&[1], &[&[6]])).contains("index 6 is outside mode 1"));
    assert!(message(a.broadcast_to(&[LONG, 5, LONG])).contains("does not broadcast"));
    assert_eq!(a.broadcast_to(&[LONG, LONG, 6, LONG]).unwrap_err().kind(), ErrorKind::OutOfMemory);
}
