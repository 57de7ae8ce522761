//! How a library tells the user what it is doing, without printing.

/// Receives news of work under way.
pub trait Progress: Send + Sync {
    /// Begins a task, which ends when it is dropped. A transfer gives its size in `bytes`.
    fn task(&self, label: &str, bytes: Option<u64>) -> Box<dyn Task>;

    /// Something that the user should act on, although the work goes on.
    fn warn(&self, message: &str);

    /// A decision or result worth a line.
    fn info(&self, message: &str);

    /// A line that only a verbose run shows.
    fn detail(&self, message: &str);
}

/// One piece of work under way.
pub trait Task: Send + Sync {
    /// Counts `bytes` more as done.
    fn advance(&self, bytes: u64);

    /// Takes back `bytes` that must be moved again.
    fn rewind(&self, bytes: u64);
}

/// Reports nothing.
#[derive(Debug, Clone, Copy)]
pub struct Silent;

impl Progress for Silent {
    fn task(&self, _: &str, _: Option<u64>) -> Box<dyn Task> {
        Box::new(Self)
    }
    fn warn(&self, _: &str) {}
    fn info(&self, _: &str) {}
    fn detail(&self, _: &str) {}
}

impl Task for Silent {
    fn advance(&self, _: u64) {}
    fn rewind(&self, _: u64) {}
}
