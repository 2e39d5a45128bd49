//! When data has a symmetry: every entry must equal its image up to rounding. An error names the entry that is furthest.

use goalc_base::{Error, Result};
use num_complex::Complex64;

use super::Relation;
use crate::DType;
use crate::storage::element::Scalar;

/// The difference that is allowed, as a share of the tensor's largest finite magnitude. Integrals that are transformed
/// from a nearly dependent basis lose seven digits, and single precision has few to lose.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::I64 => 0.0,
        DType::F32 | DType::C64 => 1e-5,
        _ => 1e-8,
    }
}

/// How far apart two values are. NaN is as good as NaN, and infinitely far from anything else.
#[inline(always)]
fn distance<T: Scalar>(a: T, b: T) -> f64 {
    #[expect(clippy::eq_op, reason = "only NaN differs from itself")]
    let are_alike = a == b || (a != a && b != b);
    let distance = a.plus(b.negated()).magnitude();
    match are_alike {
        true => 0.0,
        false if distance.is_nan() => f64::INFINITY,
        false => distance,
    }
}

/// The place and the distance of the element that is furthest from its image, unless all equal theirs.
pub fn furthest<T: Scalar>(own: &[T], images: impl Fn(usize) -> T) -> Option<(usize, f64)> {
    let mut worst = (0, 0.0);
    for (place, &value) in own.iter().enumerate() {
        let image = images(place);
        if value != image && distance(value, image) > worst.1 {
            worst = (place, distance(value, image));
        }
    }
    (worst.1 > 0.0).then_some(worst)
}

/// The largest magnitude of the values that are finite.
pub fn largest_finite<T: Scalar>(values: &[T]) -> f64 {
    values.iter().map(|value| if value.finite() { value.magnitude() } else { 0.0 }).fold(0.0, f64::max)
}

/// Whether a distance is within rounding, in a tensor whose largest finite magnitude is given.
pub fn is_rounding(distance: f64, largest: f64, dtype: DType) -> bool {
    distance <= tolerance(dtype) * largest
}

/// An entry that differs from what a relation says.
#[derive(Debug, Clone)]
pub struct Deviation {
    pub distance: f64,
    pub index: Vec<u64>,
    pub relation: Relation,
    /// The entry, and the one at its image.
    pub values: [Complex64; 2],
}

impl Deviation {
    /// The further of two, or the first if they are as far.
    pub fn worse(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        match (first, second) {
            (Some(first), Some(second)) if second.distance > first.distance => Some(second),
            (first, second) => first.or(second),
        }
    }

    /// An error, unless it is within rounding. `name` is the tensor's, and may be empty.
    pub fn ensure_rounding(&self, name: &str, largest: f64, dtype: DType) -> Result<()> {
        if is_rounding(self.distance, largest, dtype) {
            return Ok(());
        }
        let entry = |index: Vec<u64>| format!("{name}{index:?}");
        let [own, image] = [entry(self.index.clone()), entry(self.relation.image(&self.index).collect())];
        let [value, expected] = [self.values[0], self.relation.phase.of(self.values[1])].map(|value| match dtype {
            DType::C64 | DType::C128 => format!("{:?}{:+?}i", value.re, value.im),
            DType::F32 => format!("{:?}", value.re as f32),
            DType::I64 => format!("{}", value.re),
            _ => format!("{:?}", value.re),
        });
        let subject = if name.is_empty() { "the tensor".to_owned() } else { format!("`{name}`") };
        let image = self.relation.phase.around(&image);
        Err(Error::rejected(format!("{subject} lacks its symmetry: {own} is {value}, but {image} is {expected}")))
    }
}
