//! How a library tells the user what it is doing, without printing.

/// Receives a library's progress reports and messages.
pub trait Progress: Send + Sync {
    /// Begins a task, which ends when it is dropped. A transfer gives its size in `bytes`.
    fn task(&self, label: &str, bytes: Option<u64>) -> Box<dyn Task>;

    /// Reports a problem that the user should look at, but that does not stop the work.
    fn warn(&self, message: &str);

    /// Reports a decision or a result.
    fn info(&self, message: &str);

    /// Reports a detail that only a verbose run shows.
    fn detail(&self, message: &str);
}

/// One piece of work under way.
pub trait Task: Send + Sync {
    /// Counts `bytes` more as done.
    fn advance(&self, bytes: u64);

    /// Counts `bytes` as no longer done, because they must be transferred again.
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
