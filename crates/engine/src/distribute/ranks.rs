//! One rank's handle on the group that holds distributed tensors.

use std::path::PathBuf;
use std::rc::Rc;

use goalc_base::costs::DeviceCosts;
use goalc_base::{Error, Result};
use goalc_runtime::Communicator;
use goalc_tensor::{Context, DType};
use rayon::ThreadPool;

use super::block::Block;
use super::division::{Division, DivisionRequest, Wishes};
use super::exchange::{Exchange, Routes, RoutesRequest};
use super::forecast::Site;
use super::grid::Strategy;
use super::layout::Layout;
use super::memo::Memo;
use super::post::{PASSES, Post};
use super::remarks::Remarks;
use super::value::{Distributed, Totals};
use crate::Device;

/// Works on tensors that are spread over the ranks of a communicator, and moves them only by running schedules.
///
/// All ranks must make the same calls in the same order. If a call fails on one, it returns that error on all.
///
/// ```
/// use goalc::runtime::{Communicator, Options};
/// use goalc::tensor::{Entries, Ranks};
///
/// let squares = Communicator::threads(3, &Options::default(), |world| {
///     let (mut ranks, own) = (Ranks::new(world), world.rank() as u32);
///     let shift = ranks.assemble(Entries::new(&[3, 3], &[&[own], &[(own + 1) % 3]], vec![2.0])?)?;
///     let square = ranks.contract((&shift, &[0, 1]), (&shift, &[1, 2]), &[0, 2])?;
///     ranks.gather(&square)?.to_dense::<f64>()
/// })?;
/// assert_eq!(squares[0], [0.0, 0.0, 4.0, 4.0, 0.0, 0.0, 0.0, 4.0, 0.0]);
/// # Ok::<(), goalc::Error>(())
/// ```
pub struct Ranks {
    pub(super) post: Post,
    pub(super) context: Context,
    pub(super) limit: Option<u64>,
    /// The bytes that messages and copies of operands may take on a rank.
    pub(crate) transit: Option<u64>,
    pub(super) wishes: Wishes,
    pub(super) planned_ranks: Option<usize>,
    pub(super) divisions: Option<Memo<DivisionRequest, Rc<Division>>>,
    pub(super) remarks: Remarks,
    /// Each rank's multiply-adds and bytes sent, as of the last operation.
    pub(super) accounts: Vec<[u64; 2]>,
    routes: Option<Memo<RoutesRequest, Routes>>,
    pool: Option<ThreadPool>,
}

impl Ranks {
    /// Kernels run on the rayon pool that is current when they are called.
    pub fn new(communicator: &Communicator) -> Self {
        Self {
            post: Post::new(communicator.clone()),
            context: Context::new().costs(communicator.machine().device_costs()),
            limit: None,
            transit: None,
            wishes: Wishes::default(),
            planned_ranks: None,
            divisions: None,
            remarks: Remarks::default(),
            accounts: vec![[0; 2]; communicator.size()],
            routes: None,
            pool: None,
        }
    }

    /// Whether schedules go through the optimiser, as they do by default.
    pub fn optimize(mut self, optimize: bool) -> Self {
        self.post.passes = if optimize { PASSES } else { &[] };
        self
    }

    /// Has rank 0 write each schedule that runs into a folder, as GOAL.
    pub fn emit_goal(mut self, folder: impl Into<PathBuf>) -> Self {
        self.post.emitting = Some((folder.into(), true));
        self
    }

    /// Instead, has it write the schedules that each product would have on so many ranks of a cluster.
    #[doc(hidden)]
    pub fn emit_goal_for(mut self, folder: impl Into<PathBuf>, ranks: usize) -> Self {
        (self.post.emitting, self.planned_ranks) = (Some((folder.into(), false)), Some(ranks));
        self
    }

    /// Whether to keep schedules and patterns, so that an operation on unchanged patterns sends only values.
    pub fn reuse(mut self, reuse: bool) -> Self {
        (self.divisions, self.routes) = (reuse.then(Memo::new), reuse.then(Memo::new));
        self
    }

    /// Divides products in one way only, where their indices allow it. This is for tests and measurements.
    #[doc(hidden)]
    pub fn strategy(mut self, strategy: impl Into<Option<Strategy>>) -> Self {
        self.wishes.strategy = strategy.into();
        self
    }

    /// Sends an operand in so many pieces, where its indices allow it. This too is for tests and measurements.
    #[doc(hidden)]
    pub fn stages(mut self, stages: impl Into<Option<usize>>) -> Self {
        self.wishes.stages = stages.into();
        self
    }

    /// The bytes that all ranks have sent up to the last operation, statistics included.
    pub fn bytes_sent(&self) -> u64 {
        self.accounts.iter().map(|account| account[1]).sum()
    }

    /// The multiply-adds that each rank has executed.
    pub fn multiply_adds(&self) -> Vec<u64> {
        self.accounts.iter().map(|account| account[0]).collect()
    }

    /// A line on each kind of step since the last call: its strategy, bytes and balance.
    pub fn explain(&mut self) -> Vec<String> {
        std::mem::take(&mut self.remarks).lines()
    }

    pub(crate) fn stop_reusing(&mut self) {
        (self.divisions, self.routes) = (None, None);
    }

    pub(crate) fn size(&self) -> usize {
        self.post.size()
    }

    pub(crate) fn ensure_same(&self, given: &[(&str, u64)]) -> Result<()> {
        self.post.communicator.ensure_same(given)
    }

    /// Until further notice, one operation may take so many bytes on a rank.
    pub(crate) fn limit(&mut self, bytes: Option<u64>) {
        (self.limit, self.context) = (bytes, self.context.clone().memory_limit(bytes.unwrap_or(u64::MAX)));
    }

    /// Until further notice, each rank multiplies its blocks there.
    pub(crate) fn compute_on(&mut self, device: Device) -> Result<()> {
        #[cfg(feature = "cuda")]
        {
            let world = &self.post.communicator;
            self.context.gpu = (device == Device::Cuda).then(|| world.agree(world.gpu())).transpose()?;
        }
        device.ensure_usable()
    }

    /// The costs of the kernels, which are the same on all ranks.
    pub(crate) fn costs(&self) -> DeviceCosts {
        self.post.communicator.machine().device_costs()
    }

    pub(super) fn site(&self) -> Site {
        let (spans_hosts, costs) =
            (self.post.communicator.hosts().num_hosts() > 1, self.post.communicator.uniform_machine());
        Site {
            ranks: self.size(),
            spans_hosts,
            link: if spans_hosts { costs.network } else { costs.local },
            costs: costs.cpu,
            limit: self.limit.map(rounded_down),
            transit: self.transit,
        }
    }

    pub(super) fn exchange(&mut self, exchange: &Exchange, may_recur: bool) -> Result<Vec<Block>> {
        if self.site().spans_hosts && self.pool.is_none() {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build();
            self.pool = self.post.defer(pool.map_err(|cause| Error::failed(format!("cannot start threads: {cause}"))));
        }
        exchange.run(&mut self.post, self.routes.as_mut().filter(|_| may_recur), self.pool.as_ref())
    }

    /// Makes a tensor of each rank's blocks, once all ranks have theirs.
    pub(super) fn settle(
        &mut self,
        shape: &[u64],
        dtype: DType,
        layout: Option<Layout>,
        blocks: Result<Vec<Block>>,
    ) -> Result<Distributed> {
        let mut blocks = self.post.defer(blocks).unwrap_or_default();
        blocks.retain(|block| block.tensor.stored() > 0);
        let mut value = Distributed { shape: shape.to_vec(), dtype, layout, blocks, totals: Totals::default() };
        let originals = value.originals(self.post.rank()).iter().map(|block| &block.tensor);
        let stored = |dense: bool| {
            originals.clone().filter(|tensor| tensor.is_dense() == dense).map(|tensor| tensor.stored()).sum()
        };
        let bytes = value.blocks.iter().map(|block| block.tensor.bytes()).sum();
        let all = self.post.share_numbers(Ok([
            stored(false),
            stored(true),
            bytes,
            self.context.multiply_adds(),
            self.post.sent,
        ]))?;
        for (&[sparse, dense, bytes, multiply_adds, sent], account) in all.iter().zip(&mut self.accounts) {
            let totals = &mut value.totals;
            (totals.stored, totals.dense) =
                (totals.stored.saturating_add(sparse + dense), totals.dense.saturating_add(dense));
            (totals.most_bytes, *account) = (totals.most_bytes.max(bytes), [multiply_adds, sent]);
        }
        Ok(value)
    }
}

/// A limit to its five leading bits, so that what is kept for it still applies when free memory has moved a little.
fn rounded_down(bytes: u64) -> u64 {
    let dropped_bits = (u64::BITS - bytes.leading_zeros()).saturating_sub(5);
    bytes >> dropped_bits << dropped_bits
}
