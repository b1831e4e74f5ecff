//! What a client does after a response: the next turn, the sub-agents before that turn, or the next task.

use super::call::{Call, CallKey};
use super::{FreeClient, Simulation, Task};
use crate::record::{Outcome, Record};
use crate::time::Nanos;

impl Simulation<'_> {
    /// Plans the turn that follows a call which was answered at time `at`. Returns whether there is such a turn.
    pub(super) fn go_on(&mut self, key: CallKey, record: &Record, at: Nanos) -> bool {
        let Call { request_key, client, is_counted, task_start, parent, ref request, .. } = self.calls[key];
        let (workload, generated) = (&self.setup.workload, (record.reasoning, record.answer));
        let Some((pause, next)) = workload.follow_up(self.seed, request_key.next_turn(), request, generated) else {
            return false;
        };
        let subagents = workload.subagents(self.seed, request_key, request, generated);
        let call = |key, request, sent| Call::new(Task { key, client, is_counted }, request, task_start, sent);
        let waits_for = subagents.len() as u8;
        let next = self.calls.insert(Call { parent, waits_for, ..call(request_key.next_turn(), next, at + pause) });
        if waits_for == 0 {
            self.plan_due(next, at + pause);
        }
        for (request_key, request) in subagents {
            let subagent = self.calls.insert(Call { parent: Some(next), ..call(request_key, request, at) });
            self.plan_due(subagent, at);
        }
        true
    }

    /// Ends the conversation of this call at time `at`. A parent goes on even if its sub-agent has failed.
    pub(super) fn end_conversation(&mut self, key: CallKey, record: &mut Record, at: Nanos) {
        let Call { request_key, client, is_counted, task_start, parent, .. } = self.calls[key];
        let Some(parent) = parent else {
            record.task_time = Some(if record.outcome == Outcome::Completed { at - task_start } else { Nanos::NEVER });
            self.open_tasks -= u64::from(is_counted);
            if let Some(client) = client {
                self.free_clients.push(FreeClient { client, task: request_key.task, at });
                self.events.expect_another_task(at);
            }
            return;
        };
        let waiting = &mut self.calls[parent];
        (waiting.waits_for, waiting.sent) = (waiting.waits_for - 1, waiting.sent.max(at));
        if let (0, sent) = (waiting.waits_for, waiting.sent) {
            self.plan_due(parent, sent);
        }
    }
}
