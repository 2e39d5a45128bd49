//! Collects, for `--explain`, the steps that were meant for a GPU and ran on the CPU.

#[derive(Default)]
pub(super) struct Fallbacks {
    /// The name of the node that is being computed, unless no GPU is.
    pub step: Option<String>,
    pub remarks: Vec<String>,
}

impl Fallbacks {
    /// Names the current step once for each obstacle.
    pub fn note(&mut self, obstacles: impl IntoIterator<Item = &'static str>) {
        let Some(step) = &self.step else { return };
        for obstacle in obstacles {
            let remark = format!("{step} runs on the CPU, because {obstacle}");
            if !self.remarks.contains(&remark) {
                self.remarks.push(remark);
            }
        }
    }
}
