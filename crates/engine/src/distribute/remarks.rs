//! The account of each step that `--explain` shows.

use indicatif::HumanBytes;

struct Remark {
    what: String,
    times: usize,
    bytes: u64,
    work: Vec<u64>,
}

/// Steps with one description, as the turns of a loop have, count together.
#[derive(Default)]
pub struct Remarks(Vec<Remark>);

impl Remarks {
    /// Notes a step, given each rank's multiply-adds and bytes sent before it and after it.
    pub fn note(&mut self, what: String, before: &[[u64; 2]], after: &[[u64; 2]]) {
        let place = self.0.iter().position(|remark| remark.what == what).unwrap_or_else(|| {
            self.0.push(Remark { what, times: 0, bytes: 0, work: vec![0; before.len()] });
            self.0.len() - 1
        });
        let remark = &mut self.0[place];
        remark.times += 1;
        for ((before, after), work) in before.iter().zip(after).zip(&mut remark.work) {
            *work += after[0] - before[0];
            remark.bytes += after[1] - before[1];
        }
    }

    pub fn lines(self) -> Vec<String> {
        let line = |Remark { what, times, bytes, work }| {
            let (most, total) = (work.iter().copied().max().unwrap_or(0), work.iter().sum::<u64>());
            let times = if times > 1 { format!(", {times} times") } else { String::new() };
            let balance = (total > 0).then(|| most as f64 * work.len() as f64 / total as f64);
            let balance =
                balance.map_or(String::new(), |balance| format!(", busiest rank {balance:.2} times the mean"));
            format!("{what}{times}: {} sent{balance}", HumanBytes(bytes))
        };
        self.0.into_iter().map(line).collect()
    }
}
