//! Derives a rank's data dependencies from the regions that its operations name.
//!
//! These are the read-after-write, write-after-read and write-after-write dependencies of a task-based runtime. One
//! pass in program order keeps, for each block of each buffer, its last writer and its readers since. The work
//! therefore follows the number of regions, and not of elements.

use goalc_base::{Error, Result};
use smallvec::SmallVec;

use super::{Buffer, Layouts, Order, Rank, Role};
use crate::blocks::{Block, BlockMap, Fallible};

/// Data dependencies that any rank may have: about 320 MiB of edges. Overlapping regions can need quadratically many.
const BASE_LIMIT: usize = 1 << 24;
/// Further data dependencies for each operation, so that long schedules of the usual kind always fit.
const LIMIT_PER_OPERATION: usize = 8;

impl Rank {
    /// Makes each operation wait for the last writers of what it names, and for the readers of what it overwrites.
    /// Earlier data dependencies are dropped, and stated ones stay.
    pub fn link(&mut self, buffers: &[Buffer], layouts: &Layouts) -> Result<()> {
        if self.edges().any(|(_, _, order)| order == Order::Data) {
            let stated: Vec<_> = self.stated().collect();
            self.graph.clear_edges();
            for (earlier, later, order) in stated {
                self.order(earlier, later, order);
            }
        }
        if buffers.is_empty() {
            return Ok(());
        }
        let limit = self.graph.edge_count() + BASE_LIMIT + LIMIT_PER_OPERATION * self.graph.node_count();
        let mut history = History { uses: vec![BlockMap::default(); buffers.len()], readers: Vec::new() };
        let mut awaited = Vec::new();
        for index in 0..self.len() {
            for (access, region) in self.op(index).action.accesses() {
                // Nothing writes an `in` buffer, so reading it conflicts with nothing.
                if region.is_empty() || buffers[region.buffer.index()].role == Role::In {
                    continue;
                }
                let buffer = region.buffer.index();
                layouts.for_each_set(region, |elements| match access.writes() {
                    true => history.record_write(index, buffer, elements, &mut awaited),
                    false => history.record_read(index, buffer, elements, &mut awaited),
                })?;
            }
            awaited.sort_unstable();
            awaited.dedup();
            for earlier in awaited.drain(..).filter(|&earlier| earlier != index) {
                self.order(earlier, index, Order::Data);
            }
            if self.graph.edge_count().max(history.readers.len()) > limit {
                return Err(Error::rejected(format!("rank {} has more than {limit} data dependencies", self.id)));
            }
        }
        Ok(())
    }
}

/// The operations that last used some elements.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct LastUse {
    writer: Option<u32>,
    /// The head of the list of readers since that write, in [`History::readers`].
    readers: Option<u32>,
}

/// A cell of a linked list. When a block splits, its parts share their earlier readers.
struct Reader {
    op: u32,
    next: Option<u32>,
}

struct History {
    /// For each buffer, by element.
    uses: Vec<BlockMap<LastUse>>,
    readers: Vec<Reader>,
}

impl History {
    /// Adds to `awaited` the last writers of the elements, and their readers since.
    fn record_write(&mut self, op: u32, buffer: usize, elements: Block, awaited: &mut Vec<u32>) -> Fallible<()> {
        let uses = &mut self.uses[buffer];
        uses.find(&elements, |_, last| {
            awaited.extend(last.writer);
            let cells = std::iter::successors(last.readers, |&cell| self.readers[cell as usize].next);
            awaited.extend(cells.map(|cell| self.readers[cell as usize].op));
        })?;
        uses.insert(elements, LastUse { writer: Some(op), readers: None })
    }

    /// Adds to `awaited` the last writers of the elements.
    fn record_read(&mut self, op: u32, buffer: usize, elements: Block, awaited: &mut Vec<u32>) -> Fallible<()> {
        let uses = &mut self.uses[buffer];
        let mut used = SmallVec::<[(Block, LastUse); 2]>::new();
        uses.find(&elements, |overlap, last| used.push((overlap.left(), last)))?;
        // If some elements have not been used yet, all are first entered as such, and the others then put right.
        let has_unused = used.iter().map(|(block, _)| block.len()).sum::<u64>() < elements.len();
        for (block, last) in has_unused.then_some((elements, LastUse::default())).into_iter().chain(used) {
            awaited.extend(last.writer);
            let cell = self.readers.len() as u32;
            self.readers.push(Reader { op, next: last.readers });
            uses.insert(block, LastUse { readers: Some(cell), ..last })?;
        }
        Ok(())
    }
}
