//! The one kernel that goalc knows: the matrix product. The cost model prices it, and the runtime has an implementation.

use super::{Access, ElementType, Exec, Operand, Schedule};

/// A call `exec gemm(in A, in B, inout C, alpha, beta)` that the built-in kernel can do, with A being `m` by `k`.
#[derive(Debug, Clone, Copy)]
pub struct Gemm {
    pub m: u64,
    pub n: u64,
    pub k: u64,
    pub element: ElementType,
}

impl Gemm {
    pub const NAME: &str = "gemm";

    /// Says why not, if the kernel's arguments are not those of the built-in one.
    pub fn of(schedule: &Schedule, exec: &Exec) -> Result<Self, String> {
        use Access::{Read, Update, Write};
        use Operand::{Real, Region};
        let regions = match exec.operands[..] {
            [Region(Read, a), Region(Read, b), Region(Write | Update, c)]
            | [Region(Read, a), Region(Read, b), Region(Write | Update, c), Real(_)]
            | [Region(Read, a), Region(Read, b), Region(Update, c), Real(_), Real(_)] => [a, b, c],
            _ => {
                return Err(
                    "the built-in one takes `in A, in B, inout C`, and then factors such as 2.0 if any".to_owned()
                );
            }
        };
        let [element, second, third] = regions.map(|region| schedule.buffer(region.buffer).element);
        let is_supported =
            matches!(element, ElementType::F32 | ElementType::F64 | ElementType::C64 | ElementType::C128);
        if !is_supported || [second, third] != [element; 2] {
            return Err(format!(
                "the built-in one takes f32, f64, c64 or c128 throughout, but these are {element}, {second} and {third}"
            ));
        }
        match [0, 1, 2].map(|position| exec.shape(position)) {
            [Some(&[m, k]), Some(&[inner, n]), Some(product)] if inner == k && product == [m, n] => {
                Ok(Self { m, n, k, element })
            }
            shapes => {
                let [a, b, c] = [0, 1, 2].map(|at| shapes[at].map_or(vec![regions[at].len()], <[u64]>::to_vec));
                Err(format!(
                    "the built-in one takes the shapes [m, k], [k, n] and [m, n], but these are {a:?}, {b:?} and {c:?}"
                ))
            }
        }
    }

    /// Its work, as multiply-adds of `f64`. A complex one is four real ones, and those of `f32` take half the time.
    pub fn multiply_adds(&self) -> f64 {
        let weight = match self.element {
            ElementType::F32 => 0.5,
            ElementType::C64 => 2.0,
            ElementType::C128 => 4.0,
            _ => 1.0,
        };
        weight * self.m as f64 * self.n as f64 * self.k as f64
    }
}
