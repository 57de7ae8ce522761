//! Faults that a test asks for.

#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    /// A status, a code and a message.
    Refuse(u16, &'static str, &'static str),
    /// As a policy does, in the service's own words.
    Deny,
    /// In the service's own words.
    Throttle,
    /// Neither does it nor answers.
    Ignore,
    /// Does it, and closes the connection.
    LoseReply,
    /// Does it, and never answers.
    Hang,
}

pub(crate) struct Rule {
    action: &'static str,
    fault: Fault,
    region: Option<&'static str>,
    skip: usize,
    pub(crate) times: usize,
}

impl Rule {
    pub(crate) fn once(action: &'static str, fault: Fault) -> Self {
        Self { action, fault, region: None, skip: 0, times: 1 }
    }

    pub(crate) fn always(action: &'static str, fault: Fault) -> Self {
        Self { times: usize::MAX, ..Self::once(action, fault) }
    }

    /// Lets `calls` through first.
    pub(crate) fn after(self, calls: usize) -> Self {
        Self { skip: calls, ..self }
    }

    pub(crate) fn only_in(self, region: &'static str) -> Self {
        Self { region: Some(region), ..self }
    }

    pub(super) fn strike(&mut self, region: &str, action: &str) -> Option<Fault> {
        if self.action != action || self.region.is_some_and(|it| it != region) {
            return None;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return None;
        }
        self.times = self.times.checked_sub(1)?;
        Some(self.fault)
    }
}
