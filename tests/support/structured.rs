//! Seeded tensors with random blocks and symmetries. Their elements are made here, by plain loops.

use fastrand::Rng;
use goalc::tensor::{DType, Tensor};
use num_complex::Complex64;

/// States that `T[x]` is `sign * T[y]` or its conjugate, where `y[m] = x[modes[m]]`.
pub struct Generator {
    modes: Vec<usize>,
    sign: f64,
    conjugates: bool,
}

pub struct Structured {
    /// Small whole numbers, the last index fastest.
    pub elements: Vec<Complex64>,
    pub generators: Vec<Generator>,
    /// Dense, or in blocks at random edges.
    pub without_symmetry: Tensor,
}

fn index_of(shape: &[u64], mut point: usize) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (position, &extent) in index.iter_mut().zip(shape).rev() {
        (*position, point) = (point % extent as usize, point / extent as usize);
    }
    index
}

fn point_of(shape: &[u64], index: impl Iterator<Item = usize>) -> usize {
    index.zip(shape).fold(0, |point, (position, &extent)| point * extent as usize + position)
}

/// Exchanges of modes that generate a group: of all in a set, of each of two pairs, or of two pairs at once.
fn random_generators(rng: &mut Rng, shape: &[u64], is_complex: bool) -> Vec<Generator> {
    let mut modes = Vec::from_iter(0..shape.len());
    rng.shuffle(&mut modes);
    modes.sort_by_key(|&mode| shape[mode]);
    let sets = Vec::from_iter(modes.chunk_by(|&a, &b| shape[a] == shape[b]).filter(|set| set.len() > 1));
    let pairs = Vec::from_iter(sets.iter().flat_map(|set| set.chunks_exact(2)));
    let exchange = |pairs: &[&[usize]], (sign, conjugates): (f64, bool)| {
        let mut modes = Vec::from_iter(0..shape.len());
        pairs.iter().for_each(|pair| modes.swap(pair[0], pair[1]));
        Generator { modes, sign, conjugates }
    };
    let kind = rng.usize(..5);
    let mut phase = || (if rng.bool() { 1.0 } else { -1.0 }, is_complex && rng.bool());
    match (kind, sets.first()) {
        (0, _) | (_, None) => Vec::new(),
        (1 | 2, Some(set)) => {
            let phase = phase();
            set.windows(2).map(|pair| exchange(&[pair], phase)).collect()
        }
        (3, _) => pairs.iter().map(|pair| exchange(&[pair], phase())).collect(),
        _ => vec![exchange(&pairs, phase())],
    }
}

impl Structured {
    /// No mode may be empty.
    pub fn new(rng: &mut Rng, shape: &[u64], dtype: DType) -> Self {
        let (count, generators) =
            (shape.iter().product::<u64>() as usize, random_generators(rng, shape, dtype.is_complex()));
        // Positions have charges that alternate or come in runs, and only some totals are allowed.
        let (charges, run) = (rng.usize(1..=3), rng.usize(1..=3));
        let mut part = |is_used: bool| if is_used { rng.i32(-3..=3) as f64 } else { 0.0 };
        let element = |point: usize| {
            let is_allowed = index_of(shape, point).iter().map(|position| position / run).sum::<usize>() % charges == 0;
            Complex64::new(part(is_allowed), part(is_allowed && dtype.is_complex()))
        };
        let elements = symmetrised(shape, (0..count).map(element).collect(), &generators);
        let without_symmetry = match rng.usize(..4) {
            0 => Tensor::from_dense(shape, elements.clone()).unwrap(),
            _ => in_blocks(rng, shape, &elements),
        };
        Self { elements, generators, without_symmetry: without_symmetry.cast(dtype).unwrap() }
    }

    /// The symmetry, with each side as `side` writes it from its modes.
    pub fn written(&self, side: impl Fn(&[usize]) -> String) -> String {
        let image = |Generator { modes, sign, conjugates }: &Generator| {
            format!(
                " = {}{}",
                if *sign < 0.0 { "-" } else { "" },
                if *conjugates { format!("conj({})", side(modes)) } else { side(modes) }
            )
        };
        side(&Vec::from_iter(0..self.without_symmetry.order())) + &String::from_iter(self.generators.iter().map(image))
    }

    /// The tensor with its symmetry.
    pub fn tensor(&self) -> Tensor {
        let text = self.written(|modes| modes.iter().map(|&mode| char::from(b'a' + mode as u8)).collect());
        self.without_symmetry.with_symmetry(&text.parse().unwrap()).unwrap()
    }
}

/// Gives each orbit the value of its first element, or the part of it that the orbit allows.
fn symmetrised(shape: &[u64], mut elements: Vec<Complex64>, generators: &[Generator]) -> Vec<Complex64> {
    let mut is_done = vec![false; elements.len()];
    for first in 0..elements.len() {
        // Each point with the signs of its real and imaginary part. A part that gets both signs must be zero.
        let (mut orbit, mut next, mut value) = (vec![(first, [1.0, 1.0])], 0, elements[first]);
        while let Some(&(point, [re, im])) = orbit.get(next).filter(|_| !is_done[first]) {
            for Generator { modes, sign, conjugates } in generators {
                let index = index_of(shape, point);
                let image = point_of(shape, modes.iter().map(|&mode| index[mode]));
                let signs = [re * sign, im * if *conjugates { -sign } else { *sign }];
                match orbit.iter().find(|known| known.0 == image) {
                    Some((_, known)) => {
                        value.re *= f64::from(known[0] == signs[0]);
                        value.im *= f64::from(known[1] == signs[1]);
                    }
                    None => orbit.push((image, signs)),
                }
            }
            next += 1;
        }
        for &(point, [re, im]) in &orbit[..next] {
            (elements[point], is_done[point]) = (Complex64::new(re * value.re, im * value.im), true);
        }
    }
    elements
}

/// The elements as those blocks that are not zero, at random edges.
fn in_blocks(rng: &mut Rng, shape: &[u64], elements: &[Complex64]) -> Tensor {
    let mut blocks_along = |&extent: &u64| {
        let mut numbers = vec![0];
        (1..extent).for_each(|_| numbers.push(numbers[numbers.len() - 1] + usize::from(rng.u64(..extent) < 2)));
        numbers
    };
    let numbers = Vec::from_iter(shape.iter().map(&mut blocks_along));
    let sizes = Vec::from_iter(
        numbers.iter().map(|own| Vec::from_iter(own.chunk_by(|a, b| a == b).map(|run| run.len() as u64))),
    );
    let mut blocks = std::collections::BTreeMap::<Vec<usize>, Vec<Complex64>>::new();
    for (point, &element) in elements.iter().enumerate() {
        let key = index_of(shape, point).into_iter().zip(&numbers).map(|(position, own)| own[position]).collect();
        blocks.entry(key).or_default().push(element);
    }
    let blocks = blocks.into_iter().filter(|(_, block)| block.iter().any(|&element| element != Complex64::ZERO));
    Tensor::from_blocks(&sizes, &Vec::from_iter(blocks)).unwrap()
}
