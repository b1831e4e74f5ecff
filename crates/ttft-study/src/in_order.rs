//! Passes records on in the order in which their requests were sent, without holding all the records of a run.
//! Requests end in any order.

use std::collections::BTreeMap;

use ttft_sim::record::Record;

use ttft_text::error::Error;

const BATCH: usize = 8192;

pub struct InOrder<F> {
    pass_on: F,
    next: u64,
    /// Records that wait for an earlier request to end, by id. `None` stands for a request that is not counted.
    early: BTreeMap<u64, Option<Box<Record>>>,
    ready: Vec<Record>,
    passed: Result<(), Error>,
}

impl<F: Fn(&[Record]) -> Result<(), Error>> InOrder<F> {
    pub fn new(pass_on: F) -> Self {
        Self { pass_on, next: 0, early: BTreeMap::new(), ready: Vec::new(), passed: Ok(()) }
    }

    pub fn add(&mut self, record: &Record, counts: bool) {
        self.early.insert(record.id, counts.then(|| record.clone().into()));
        while let Some(record) = self.early.remove(&self.next) {
            self.next += 1;
            self.ready.extend(record.map(|record| *record));
            if self.ready.len() >= BATCH {
                self.passed = self.passed.clone().and_then(|()| (self.pass_on)(&self.ready));
                self.ready.clear();
            }
        }
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.ready.extend(self.early.into_values().flatten().map(|record| *record));
        self.passed.and_then(|()| (self.pass_on)(&self.ready))
    }
}
