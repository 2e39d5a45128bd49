//! Where sparse tensors on a GPU have entries, apart from their values. A sparsity keeps the orders and the rows that
//! kernels have asked for, so a matrix is compressed, or transposed, only once.

use std::sync::{Arc, OnceLock};

use goalc_base::Result;
use goalc_device::launch::{Argument, Grid};

use super::kernels::{GROUPS, Kernels, SPARSITY};
use super::lists::{Indices, Mode};
use super::spans::Spans;
use crate::storage::kept::Kept;
use crate::storage::tensor::{DENSE_FROM, MOST_MODES};

/// The coordinates of entries, in any order and without duplicates.
pub struct Sparsity {
    pub len: usize,
    pub modes: Vec<Mode>,
    /// Whether the entries are known to be sorted by the modes in turn.
    is_sorted: bool,
    /// By the order of all modes.
    orders: Kept<Vec<usize>, Arc<Sorted>>,
    /// By the modes that name a row.
    rows: Kept<Vec<usize>, Arc<Rows>>,
    /// Of each mode's indices, in their order.
    pub hash: OnceLock<Vec<u64>>,
}

/// The entries in another order.
pub struct Sorted {
    /// The position of each. Null if they are in this order already.
    pub order: Indices,
    /// All modes, numbered as the sparsity's.
    pub modes: Vec<Mode>,
}

/// The entries, grouped by some modes. For a matrix that is CSR or CSC.
pub struct Rows {
    pub sorted: Arc<Sorted>,
    pub spans: Arc<Spans>,
    /// The coordinates of the rows that have entries. `None` if there is a row for every point of those modes.
    pub heads: Option<Arc<Sparsity>>,
}

/// `Modes` in `sparsity.cu`.
#[repr(C)]
pub struct Modes(usize, [[u64; 2]; MOST_MODES + 1]);

impl Argument for Modes {}

impl Modes {
    pub fn new<'a>(modes: impl IntoIterator<Item = &'a Mode>) -> Self {
        let mut own = Self(0, [[0; 2]; MOST_MODES + 1]);
        for mode in modes {
            own.1[own.0] = [mode.indices.as_ptr() as u64, mode.extent];
            own.0 += 1;
        }
        own
    }
}

impl Sparsity {
    pub fn new(len: usize, modes: Vec<Mode>, is_sorted: bool) -> Arc<Self> {
        Arc::new(Self { len, modes, is_sorted, orders: Kept::default(), rows: Kept::default(), hash: OnceLock::new() })
    }

    pub fn is_sorted(&self) -> bool {
        self.is_sorted
    }

    pub fn bytes(&self) -> usize {
        self.len * self.modes.len() * size_of::<u32>()
    }

    pub fn volume(&self) -> f64 {
        self.modes.iter().map(|mode| mode.extent as f64).product()
    }

    /// Whether a result with a value for each row of these modes is dense.
    pub fn has_dense_rows(&self, modes: &[usize]) -> bool {
        modes.is_empty()
            || DENSE_FROM * modes.iter().map(|&mode| self.modes[mode].extent as f64).product::<f64>() <= self.len as f64
    }
}

impl Kernels {
    /// Whether entries rise by some modes in turn, and whether no two neighbours are equal. This waits for the GPU.
    pub(super) fn check_order<'a>(&self, len: usize, modes: impl IntoIterator<Item = &'a Mode>) -> Result<[bool; 2]> {
        if len < 2 {
            return Ok([true; 2]);
        }
        let flags = self.gpu.zeroed::<u32>(2)?;
        self.gpu.launch(SPARSITY, "check_order", Grid::each(len), &[&len, &Modes::new(modes), &flags])?;
        let flags = self.gpu.download(&flags)?;
        Ok([flags[0] == 0, flags[1] == 0])
    }

    /// The entries sorted by the `leading` modes, and then by the others.
    pub(super) fn sorted(&self, sparsity: &Sparsity, leading: &[usize]) -> Result<Arc<Sorted>> {
        let Sparsity { len, modes, .. } = sparsity;
        let all =
            Vec::from_iter(leading.iter().copied().chain((0..modes.len()).filter(|mode| !leading.contains(mode))));
        self.kept(&sparsity.orders, all.clone(), sparsity.bytes(), || {
            let key = Vec::from_iter(all.iter().map(|&mode| modes[mode].clone()));
            if sparsity.is_sorted && all.is_sorted() || self.check_order(*len, &key)?[0] {
                return Ok(Arc::new(Sorted { order: Indices::null(), modes: modes.clone() }));
            }
            let order = self.groups(&key, *len)?.runs.order;
            Ok(Arc::new(Sorted { modes: self.gather_modes(modes, &order)?, order }))
        })
    }

    pub(super) fn gather_modes<'a>(
        &self,
        modes: impl IntoIterator<Item = &'a Mode>,
        positions: &Indices,
    ) -> Result<Vec<Mode>> {
        modes.into_iter().map(|mode| Ok(Mode { indices: self.gather(&mode.indices, 4, positions)?, ..*mode })).collect()
    }

    pub(super) fn rows(&self, sparsity: &Sparsity, modes: &[usize]) -> Result<Arc<Rows>> {
        let len = sparsity.len;
        self.kept(&sparsity.rows, modes.to_vec(), sparsity.bytes(), || {
            let sorted = match modes {
                [] => Arc::new(Sorted { order: Indices::null(), modes: sparsity.modes.clone() }),
                _ => self.sorted(sparsity, modes)?,
            };
            let leading = || modes.iter().map(|&mode| &sorted.modes[mode]);
            let (starts, heads) = if sparsity.has_dense_rows(modes) {
                let count = leading().map(|mode| mode.extent as usize).product::<usize>();
                (self.fill(SPARSITY, "row_starts", count + 1, &[&Modes::new(leading()), &len])?, None)
            } else {
                let firsts = self.mark(SPARSITY, "mark_changes", len, &[&Modes::new(leading())])?;
                let starts = self.gpu.allocate(firsts.marked + 1)?;
                self.gpu.launch(GROUPS, "group_starts", Grid::each(len + 1), &[&firsts, &len, &starts])?;
                let heads = self.gather_modes(leading(), &starts.slice(0..firsts.marked))?;
                (starts, Some(Sparsity::new(firsts.marked, heads, true)))
            };
            Ok(Arc::new(Rows { spans: Spans::new(len, starts, Indices::null()), sorted, heads }))
        })
    }

    /// Where each of `count` wanted entries lies in a sparsity, whose modes they have in turn. Some may be absent.
    pub(super) fn search(&self, count: usize, wanted: &[&Mode], held: &Sparsity) -> Result<Indices> {
        let sorted = self.sorted(held, &[0])?;
        let (wanted, modes) = (Modes::new(wanted.iter().copied()), Modes::new(&sorted.modes));
        self.fill(SPARSITY, "search", count, &[&wanted, &modes, &held.len, &sorted.order])
    }
}
