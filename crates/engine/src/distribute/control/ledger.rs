//! The account of each step that `--explain` shows. A rank notes its own share, and rounds add the shares up.

use indicatif::HumanBytes;

use super::Word;

/// Steps of one stage with one description, as the turns of a loop have, count together.
struct Entry {
    stage: usize,
    /// None for steps that get no line.
    what: Option<String>,
    times: usize,
    /// This rank's bytes and multiply-adds that no round has carried yet.
    unshared: Option<[u64; 2]>,
    bytes: u64,
    work: u64,
    /// The multiply-adds of the busiest rank.
    most_work: u64,
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    stage: usize,
    /// This rank's bytes and multiply-adds when it last noted a step.
    noted: [u64; 2],
}

/// What all ranks did in one stage of a plan.
#[derive(Default, Clone)]
pub struct Account {
    pub multiply_adds: u64,
    pub lines: Vec<String>,
}

impl Ledger {
    /// Notes a step, given all that this rank has sent and computed so far.
    pub fn note(&mut self, what: Option<String>, bytes: u64, work: u64) {
        let stage = self.stage;
        let of_stage = self.entries.iter().enumerate().rev().take_while(|(_, entry)| entry.stage == stage);
        let place = of_stage.into_iter().find(|(_, entry)| entry.what == what).map(|(place, _)| place);
        let place = place.unwrap_or_else(|| {
            self.entries.push(Entry { stage, what, times: 0, unshared: None, bytes: 0, work: 0, most_work: 0 });
            self.entries.len() - 1
        });
        let (entry, before) = (&mut self.entries[place], std::mem::replace(&mut self.noted, [bytes, work]));
        let [own_bytes, own_work] = entry.unshared.unwrap_or_default();
        entry.unshared = Some([own_bytes + bytes - before[0], own_work + work - before[1]]);
        entry.times += 1;
    }

    pub fn end_stage(&mut self) {
        self.stage += 1;
    }

    pub fn unshared(&self) -> impl Iterator<Item = Word> {
        let own = self.entries.iter().filter_map(|entry| entry.unshared);
        own.flat_map(|[bytes, work]| [Word::Sum(bytes), Word::Sum(work), Word::Max(work)])
    }

    /// Takes in what a round has made of [`Ledger::unshared`].
    pub fn add_shared(&mut self, words: &[u64]) {
        for (entry, all) in self.entries.iter_mut().filter(|entry| entry.unshared.is_some()).zip(words.chunks(3)) {
            (entry.bytes, entry.work, entry.most_work) =
                (entry.bytes + all[0], entry.work + all[1], entry.most_work + all[2]);
            entry.unshared = None;
        }
    }

    /// The account of each stage since the last call, on so many ranks. A forecast counts no bytes.
    pub fn take(&mut self, ranks: usize, has_bytes: bool) -> Vec<Account> {
        let mut accounts = vec![Account::default(); std::mem::take(&mut self.stage) + 1];
        for Entry { stage, what, times, bytes, work, most_work, .. } in self.entries.drain(..) {
            let times = if times > 1 { format!(", {times} times") } else { String::new() };
            let balance = (work > 0).then(|| most_work as f64 * ranks as f64 / work as f64);
            let balance =
                balance.map_or(String::new(), |balance| format!(", busiest rank {balance:.2} times the mean"));
            let sent = has_bytes.then(|| format!(": {} sent", HumanBytes(bytes)));
            accounts[stage].multiply_adds += work;
            accounts[stage]
                .lines
                .extend(what.map(|what| format!("{what}{times}{}{balance}", sent.unwrap_or_default())));
        }
        accounts
    }
}
