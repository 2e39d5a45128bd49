//! Which `ensure`s can be checked when a run has ended, and a rewrite after which all can.
//!
//! `check` proves them of the schedule as it was written. Passes move operations and scratch, so a rewritten schedule
//! keeps only those about its results, which every pass preserves.

use goalc_base::Result;
use hashbrown::HashMap;

use super::{Action, BufferId, Ensure, Layouts, Op, Rank, Role, Schedule};
use crate::blocks::{BlockMap, Fallible};

impl Schedule {
    /// How many `ensure`s the ranks that it holds or stands for have.
    #[doc(hidden)]
    pub fn num_ensures(&self) -> u64 {
        self.ranks.iter().map(|rank| rank.ensures.len() as u64).sum::<u64>() * self.multiplicity()
    }

    /// Keeps the `ensure`s that still hold when the run ends and that the host can see then, and moves them to the end.
    #[doc(hidden)]
    pub fn keep_ensures_of_results(&mut self) -> Result<()> {
        self.mark_ensures_of_results()?;
        self.ranks.iter_mut().for_each(|rank| rank.ensures.retain(Ensure::is_at_end));
        Ok(())
    }

    fn mark_ensures_of_results(&mut self) -> Fallible<()> {
        for rank in self.ranks.iter_mut().filter(|rank| !rank.ensures.iter().all(Ensure::is_at_end)) {
            let writers = last_writers(rank, &self.layouts)?;
            for ensure in &mut rank.ensures {
                let mut is_lasting = self.buffers[ensure.region.buffer.index()].role != Role::Scratch;
                if let Some(writers) = writers.get(&ensure.region.buffer) {
                    let mut note = |writer: u32| is_lasting &= writer < ensure.place;
                    self.layouts.for_each_set(ensure.region, |set| writers.find(&set, |_, writer| note(writer)))?;
                }
                if is_lasting {
                    ensure.place = Ensure::AT_END;
                }
            }
        }
        Ok(())
    }

    /// The schedule with copies that save, in new `out` buffers, what its other `ensure`s are about, so that all can be
    /// checked after a run. Those buffers are the same for all parts of one schedule, and may be empty.
    ///
    /// Each copy waits for one operation, which whatever waits for the copy waited for too. So nothing can deadlock.
    /// The schedule must have passed the local checks.
    #[doc(hidden)]
    pub fn with_ensured_data_saved(&self) -> Result<Self> {
        let mut saving = self.clone();
        saving.mark_ensures_of_results()?;
        let mut archives = HashMap::new();
        for source in self.buffers.iter().filter(|buffer| buffer.role.is_input()) {
            archives.entry(source.element).or_insert_with(|| {
                let mut name = format!("_ensured_{}", source.element);
                while self.find_buffer(&name).is_some() {
                    name.push('_');
                }
                saving.add_buffer(name, Role::Out, source.element)
            });
        }
        let Self { ranks, layouts, .. } = &mut saving;
        for rank in ranks {
            save_ensured_data(rank, layouts, |ensure| archives[&self.buffer(ensure.source.buffer).element])?;
        }
        saving.link().map(|()| saving)
    }
}

/// For each buffer, the operation that last wrote each element.
type Writers = HashMap<BufferId, BlockMap<u32>>;

fn note_writes(writers: &mut Writers, layouts: &Layouts, op: &Op, index: u32) -> Fallible<()> {
    op.action.writes().try_for_each(|region| {
        let writers = writers.entry(region.buffer).or_default();
        layouts.for_each_set(region, |set| writers.insert(set, index))
    })
}

fn last_writers(rank: &Rank, layouts: &Layouts) -> Fallible<Writers> {
    let mut writers = Writers::new();
    rank.ops().zip(0..).try_for_each(|(op, index)| note_writes(&mut writers, layouts, op, index)).map(|()| writers)
}

fn save_ensured_data(rank: &mut Rank, layouts: &mut Layouts, archive: impl Fn(&Ensure) -> BufferId) -> Fallible<()> {
    const NO_WRITER: u32 = u32::MAX;
    let (mut ensures, passing): (Vec<_>, Vec<_>) = rank.ensures.iter().copied().partition(Ensure::is_at_end);
    let mut passing = passing.into_iter().peekable();
    let mut writers = Writers::new();
    for buffer in passing.clone().map(|ensure| ensure.region.buffer) {
        let writers = writers.entry(buffer).or_default();
        layouts.for_each_set(buffer.region(0..rank.length(buffer)), |set| writers.insert(set, NO_WRITER))?;
    }
    let (mut ops, mut new_index) = (Vec::new(), Vec::new());
    for index in 0..=rank.len() {
        while let Some(ensure) = passing.next_if(|ensure| ensure.place <= index) {
            let (buffer, archive) = (ensure.region.buffer, archive(&ensure));
            let saved = archive.region(rank.length(archive)..rank.length(archive) + ensure.region.len());
            rank.set_length(archive, saved.end);
            // Each pairs positions with the addresses that one operation wrote.
            let mut pieces = Vec::new();
            for block in layouts.blocks(ensure.region)? {
                writers[&buffer].find(&block.inverse(), |overlap, _| pieces.push(overlap.left_to_right()))?;
            }
            for piece in pieces {
                let from = layouts.region_of_values(buffer, &piece);
                let to = layouts.region_of_values(archive, &piece.keys().moved(0, saved.start as i64));
                ops.push(Op { action: Action::Copy { from, to }, origin: ensure.origin });
            }
            ensures.push(Ensure { place: Ensure::AT_END, region: saved, ..ensure });
        }
        if index < rank.len() {
            note_writes(&mut writers, layouts, rank.op(index), index)?;
            new_index.push(ops.len() as u32);
            ops.push(rank.op(index).clone());
        }
    }
    let moved =
        |(earlier, later, order): (u32, u32, _)| (new_index[earlier as usize], new_index[later as usize], order);
    let stated: Vec<_> = rank.stated().map(moved).collect();
    rank.rebuild(ops, stated);
    rank.ensures = ensures;
    Ok(())
}
