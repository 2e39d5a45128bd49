//! What each rank did and when, in the JSON trace format that Perfetto reads.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Serialize, Deserialize)]
pub struct Event {
    name: String,
    /// In microseconds.
    start: f64,
    duration: f64,
}

/// The default notes nothing. Clones share their events.
#[derive(Clone, Default)]
pub struct Trace(Option<Arc<(Instant, Mutex<Vec<Event>>)>>);

/// An event that ends when this is dropped.
pub struct Span(Option<(Trace, String, Instant)>);

impl Trace {
    pub fn started() -> Self {
        Self(Some(Arc::new((Instant::now(), Mutex::default()))))
    }

    pub fn span(&self, name: &str) -> Span {
        Span(self.0.as_ref().map(|_| (self.clone(), name.to_owned(), Instant::now())))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn into_events(self) -> Vec<Event> {
        self.0.map_or(Vec::new(), |shared| std::mem::take(&mut shared.1.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some((Trace(Some(shared)), name, start)) = self.0.take() {
            let [start, duration] = [start - shared.0, start.elapsed()].map(|time| time.as_secs_f64() * 1e6);
            shared.1.lock().unwrap_or_else(PoisonError::into_inner).push(Event { name, start, duration });
        }
    }
}

/// Writes a process for each rank.
pub fn write(out: &mut dyn Write, ranks: &[Vec<Event>]) -> io::Result<()> {
    let mut separator = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
    // Perfetto takes process 0 to be the idle task.
    for (events, pid) in ranks.iter().zip(1..) {
        let title =
            json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": format!("rank {}", pid - 1)}});
        let slice = |Event { name, start, duration }: &Event| json!({"ph": "X", "name": name, "pid": pid, "tid": pid, "ts": start, "dur": duration});
        for event in [title].into_iter().chain(events.iter().map(slice)) {
            write!(out, "{}{event}", std::mem::replace(&mut separator, ",\n"))?;
        }
    }
    writeln!(out, "\n]}}")
}
