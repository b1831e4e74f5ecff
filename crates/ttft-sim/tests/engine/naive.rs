//! A second engine, written as plainly as can be from the rules in `docs/engines.md`.
//!
//! Every block is an object, every request is visited in every step, and there are no events. The engine reads the
//! limits of a `Case`, and shares only the cost model with the real one.

use std::collections::VecDeque;

use ttft_sim::cost::{BatchShape, StepTime, StepTimer};
use ttft_sim::engine::{MaxTokens, SchedulerConfig};
use ttft_sim::time::Nanos;

use crate::harness::{Case, Outcome};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Vllm,
    Sglang { ignore_eos: bool },
    Trtllm,
}

/// Whose tokens a full block holds, and which block of that text it is.
#[derive(Clone, Copy, PartialEq)]
enum Key {
    Shared(u64, usize),
    Own(usize, usize),
}

#[derive(Clone, Copy, Default)]
struct Block {
    /// The key, and when it was given.
    key: Option<(Key, u64)>,
    holders: u32,
}

#[derive(Default)]
struct Request {
    arrival: Nanos,
    /// The queue is ordered by priority and arrival, and then by the number of SGLang's last retraction.
    place: (i32, usize),
    retracted: usize,
    prompt: usize,
    /// The group of its shared prefix, and that prefix's tokens.
    prefix: (u64, usize),
    max_tokens: usize,
    will_generate: usize,
    generated: usize,
    computed: usize,
    scheduled: usize,
    blocks: Vec<usize>,
    outcome: Outcome,
}

impl Request {
    fn length(&self) -> usize {
        self.prompt + self.generated
    }

    fn allowance(&self) -> usize {
        self.max_tokens - self.generated
    }

    fn is_decoding(&self) -> bool {
        self.generated > 0 && self.computed + 1 == self.length()
    }
}

struct Naive<'a> {
    engine: Engine,
    config: &'a SchedulerConfig,
    block_size: usize,
    blocks: Vec<Block>,
    free: VecDeque<usize>,
    /// Numbers the keys and the places in the queue.
    counter: usize,
    requests: Vec<Request>,
    waiting: Vec<usize>,
    running: Vec<usize>,
    /// Finished requests that still hold their blocks, and SGLang's that have let go but still count in the batch.
    unreleased: Vec<usize>,
    unfiltered: Vec<usize>,
    is_full: bool,
    /// SGLang's ratio when it was last set, and the decode steps since.
    ratio: (f64, u32),
    budget: usize,
}

pub fn run(case: &Case, engine: Engine) -> Vec<Outcome> {
    let mut naive = Naive::new(case, engine);
    let (mut timer, mut time) = (StepTimer::new(&case.cost), StepTime::default());
    let (mut now, mut last_start, mut arrived) = (Nanos::ZERO, Nanos::ZERO, 0);
    loop {
        // An asynchronous engine planned this step when the last one began, unless nothing is running.
        let was_busy = !naive.running.is_empty();
        let known_until = if was_busy && case.config.async_scheduling { last_start } else { now };
        if !was_busy {
            naive.release_finished();
        }
        while naive.requests.get(arrived).is_some_and(|request| request.arrival <= known_until) {
            naive.waiting.push(arrived);
            arrived += 1;
        }
        naive.plan(now);
        if naive.running.is_empty() && (!was_busy || naive.waiting.is_empty()) {
            let Some(next) = naive.requests.get(arrived) else { break };
            now = now.max(next.arrival);
            continue;
        }
        let mut shape = BatchShape::default();
        for request in naive.running.iter().map(|&id| &naive.requests[id]).filter(|request| request.scheduled > 0) {
            match request.is_decoding() {
                true => shape.add_decode(request.length() as u32, 0),
                false => shape.add_chunk(request.computed as u32, request.scheduled as u32),
            }
        }
        timer.time(&[shape], &mut time);
        (last_start, now) = (now, now + time.duration(time.slowest(&[shape], 0)));
        naive.finish_step(now);
    }
    naive.requests.iter().map(|request| request.outcome).collect()
}

impl<'a> Naive<'a> {
    fn new(case: &'a Case, engine: Engine) -> Self {
        let config = &case.config;
        let request = |(id, (arrival, given)): (usize, &(Nanos, ttft_sim::workload::Request))| {
            let stated = if let MaxTokens::Given(limit) = case.max_tokens { limit } else { given.answer };
            let max_tokens = stated.min(config.max_model_len - given.prompt) as usize;
            Request {
                arrival: *arrival,
                place: (if config.by_priority { given.priority } else { 0 }, id),
                prompt: given.prompt as usize,
                prefix: given.prefix.first().map_or((0, 0), |shared| (shared.prefix_id.0, shared.end as usize)),
                max_tokens,
                will_generate: max_tokens.min(given.answer as usize),
                ..Request::default()
            }
        };
        Self {
            engine,
            config,
            block_size: config.block_size as usize,
            blocks: vec![Block::default(); config.kv_blocks as usize],
            free: (0..config.kv_blocks as usize).collect(),
            counter: 0,
            requests: case.requests.iter().enumerate().map(request).collect(),
            waiting: Vec::new(),
            running: Vec::new(),
            unreleased: Vec::new(),
            unfiltered: Vec::new(),
            is_full: false,
            ratio: (0.7, 0),
            budget: 0,
        }
    }

    fn is_sglang(&self) -> bool {
        matches!(self.engine, Engine::Sglang { .. })
    }

    fn plan(&mut self, now: Nanos) {
        self.budget = self.config.max_num_batched_tokens as usize;
        if !self.is_sglang() {
            let is_alone = self.running.len() + self.waiting.len() == 1;
            let cap = if is_alone { usize::MAX } else { self.config.long_prefill_token_threshold as usize };
            if !self.serve_running(cap, now) {
                self.admit(cap);
            }
            return;
        }
        if self.running.is_empty() && self.waiting.is_empty() {
            self.ratio = (0.7, 0);
        }
        for id in self.running.clone() {
            let tokens = (self.requests[id].length() - self.requests[id].computed).min(self.budget);
            if !self.requests[id].is_decoding() && self.lacking(id, tokens) <= self.free.len() {
                self.give(id, tokens);
            }
        }
        self.admit(usize::MAX);
        let prompts: Vec<&Request> = self.batch().filter(|request| request.scheduled > 0).collect();
        if !prompts.is_empty() {
            let goes_on = prompts.iter().any(|prompt| prompt.computed + prompt.scheduled < prompt.length());
            let is_whole_batch = prompts.len() == self.running.len() + self.unreleased.len() + self.unfiltered.len();
            self.is_full &= !goes_on && !is_whole_batch;
            return;
        }
        if !std::mem::take(&mut self.unfiltered).is_empty() {
            self.is_full = false;
            if self.running.is_empty() {
                return self.plan(now);
            }
        }
        self.budget = usize::MAX;
        if self.serve_running(self.config.max_num_batched_tokens as usize, now) {
            let survivors = || self.running.iter().chain(&self.unreleased).map(|&id| &self.requests[id]);
            let expected: usize = survivors().map(|request| request.generated + 20).sum();
            let stated: usize = survivors().map(|request| request.max_tokens).sum();
            (self.ratio, self.is_full) = (((expected as f64 / (stated + 1) as f64).min(1.0), 0), false);
        } else {
            self.ratio.1 += u32::from(!self.running.is_empty());
        }
    }

    fn batch(&self) -> impl Iterator<Item = &Request> {
        self.running.iter().map(|&id| &self.requests[id])
    }

    /// Returns whether a request was preempted.
    fn serve_running(&mut self, cap: usize, now: Nanos) -> bool {
        let before = self.running.len();
        for id in self.running.clone() {
            let tokens = (self.requests[id].length() - self.requests[id].computed).min(cap).min(self.budget);
            while self.running.contains(&id) && self.lacking(id, tokens) > self.free.len() {
                self.preempt(now);
            }
            if self.running.contains(&id) {
                self.give(id, tokens);
            }
        }
        self.running.len() < before
    }

    fn preempt(&mut self, now: Nanos) {
        let (running, requests) = (self.running.iter().copied(), &self.requests);
        let victim = match self.engine {
            Engine::Sglang { .. } => {
                running.max_by_key(|&id| (usize::MAX - requests[id].generated, requests[id].prompt))
            }
            _ if self.config.by_priority => running.max_by_key(|&id| requests[id].place),
            _ => running.last(),
        };
        let victim = victim.unwrap();
        self.release(victim);
        self.running.retain(|&id| id != victim);
        self.waiting.push(victim);
        if self.is_sglang() {
            // It goes behind all that have arrived by now, and behind earlier victims.
            let arrived = self.requests.iter().filter(|request| request.arrival <= now).count();
            self.counter += 1;
            self.requests[victim].place.1 = arrived - 1;
            self.requests[victim].retracted = self.counter;
        }
        let request = &mut self.requests[victim];
        self.budget = self.budget.saturating_add(request.scheduled);
        (request.computed, request.scheduled) = (0, 0);
        request.outcome.preemptions += 1;
    }

    fn admit(&mut self, cap: usize) {
        while let Some(id) =
            self.waiting.iter().copied().min_by_key(|&id| (self.requests[id].place, self.requests[id].retracted))
        {
            if self.budget == 0 || self.is_full {
                return;
            }
            let seated = self.running.len() + self.unreleased.len() + self.unfiltered.len();
            let hit = self.lookup(id);
            let uncached = self.requests[id].length() - hit.len() * self.block_size;
            let tokens = uncached.min(cap).min(self.budget);
            if seated >= self.config.max_num_seqs as usize || !self.fits(id, &hit, uncached, tokens, seated) {
                self.is_full = self.is_sglang();
                return;
            }
            let used = self.config.max_num_batched_tokens as usize - self.budget;
            if self.is_sglang() && used > 0 && used + uncached >= self.config.max_prefill_tokens as usize {
                return;
            }
            self.free.retain(|block| !hit.contains(block));
            hit.iter().for_each(|&block| self.blocks[block].holders += 1);
            let request = &mut self.requests[id];
            (request.computed, request.blocks) = (hit.len() * self.block_size, hit);
            if request.outcome.preemptions == 0 {
                request.outcome.cached = request.computed as u32;
            }
            self.waiting.retain(|&other| other != id);
            self.running.push(id);
            self.give(id, tokens);
        }
    }

    /// Whether memory lets a request in, which would get so many `tokens` now.
    fn fits(&self, id: usize, hit: &[usize], uncached: usize, tokens: usize, seated: usize) -> bool {
        let (request, blocks_for) = (&self.requests[id], |tokens: usize| tokens.div_ceil(self.block_size));
        let free = self.free.len() - hit.iter().filter(|block| self.free.contains(block)).count();
        match self.engine {
            Engine::Vllm => {
                let watermark = if seated > 0 { self.config.watermark_blocks as usize } else { 0 };
                blocks_for(if self.config.reserve_full_prompt { uncached } else { tokens }) + watermark <= free
            }
            Engine::Trtllm => {
                let to_come = |other: &Request| blocks_for(other.prompt + other.max_tokens) - other.blocks.len();
                blocks_for(uncached + request.allowance()) + self.batch().map(to_come).sum::<usize>() <= free
            }
            Engine::Sglang { .. } if seated == 0 => true,
            Engine::Sglang { ignore_eos } => {
                let (prompts, decodes): (Vec<&Request>, Vec<&Request>) =
                    self.batch().partition(|other| !other.is_decoding());
                let finished = self.unreleased.iter().chain(&self.unfiltered).map(|&id| &self.requests[id]);
                let allowances: usize = decodes.into_iter().chain(finished).map(Request::allowance).sum();
                let ratio = (self.ratio.0 - 0.7 * (1.0 - 0.14) / 600.0 * f64::from(self.ratio.1)).max(0.7 * 0.14);
                let rest = |other: &&Request| other.length() - other.computed - other.scheduled;
                let certain: usize = prompts.iter().map(|other| rest(other) + other.max_tokens + self.block_size).sum();
                let reserved = blocks_for(certain + (ratio * allowances as f64) as usize);
                if ignore_eos && !self.config.prefix_caching {
                    let left = (free.saturating_sub(blocks_for(uncached) + prompts.len())) * self.block_size;
                    blocks_for(uncached) + reserved <= free && self.never_runs_out(request, left)
                } else {
                    blocks_for(uncached + request.allowance() + self.block_size + 1) + reserved <= free
                }
            }
        }
    }

    /// Whether more than one token for each survivor is free whenever a request ends, if all run to their stated ends.
    fn never_runs_out(&self, new: &Request, free_tokens: usize) -> bool {
        let all: Vec<&Request> = self.batch().chain([new]).collect();
        all.iter().all(|ending| {
            let (gone, survivors): (Vec<&Request>, Vec<&Request>) =
                all.iter().partition(|other| other.allowance() < ending.allowance());
            let freed: usize = gone.iter().map(|other| other.length()).sum();
            free_tokens + freed > (ending.allowance() + 1) * survivors.len()
        })
    }

    fn finish_step(&mut self, now: Nanos) {
        self.release_finished();
        for id in self.running.clone() {
            let request = &mut self.requests[id];
            let was_prompt = !request.is_decoding();
            request.computed += std::mem::take(&mut request.scheduled);
            let samples = request.computed == request.length();
            // Under overlap, SGLang sees a prompt's end only after it has planned the next step.
            if !(was_prompt && samples && self.is_sglang() && self.config.async_scheduling) {
                self.key_prefix(id);
            }
            let request = &mut self.requests[id];
            if samples {
                request.generated += 1;
                request.outcome.last_token = now;
                if request.generated == 1 {
                    request.outcome.first_token = now;
                }
            }
            if request.generated == request.will_generate {
                self.running.retain(|&other| other != id);
                self.unreleased.push(id);
                if !self.config.async_scheduling {
                    self.release_finished();
                    if was_prompt && self.unfiltered.pop().is_some() {
                        self.is_full = false;
                    }
                }
            }
        }
    }

    fn release_finished(&mut self) {
        for id in std::mem::take(&mut self.unreleased) {
            self.key_prefix(id);
            self.release(id);
            if self.is_sglang() {
                self.unfiltered.push(id);
            }
        }
    }
}

/// The blocks.
impl Naive<'_> {
    fn lacking(&self, id: usize, tokens: usize) -> usize {
        (self.requests[id].computed + tokens).div_ceil(self.block_size) - self.requests[id].blocks.len()
    }

    fn give(&mut self, id: usize, tokens: usize) {
        for _ in 0..self.lacking(id, tokens) {
            let block = self.free.pop_front().unwrap();
            self.blocks[block] = Block { key: None, holders: 1 };
            self.requests[id].blocks.push(block);
        }
        self.requests[id].scheduled = tokens;
        self.budget -= tokens;
        if self.engine == Engine::Vllm {
            self.key_prefix(id);
        }
    }

    fn key_of(&self, id: usize, index: usize) -> Key {
        let (group, tokens) = self.requests[id].prefix;
        if (index + 1) * self.block_size <= tokens { Key::Shared(group, index) } else { Key::Own(id, index) }
    }

    /// The longest cached start. The last token is always computed, and SGLang does not find a victim's own blocks again.
    fn lookup(&self, id: usize) -> Vec<usize> {
        let oldest_with = |key: Key| {
            let having = (0..self.blocks.len()).filter(|&block| self.blocks[block].key.is_some_and(|own| own.0 == key));
            having.min_by_key(|&block| self.blocks[block].key.unwrap().1)
        };
        let keys = (0..(self.requests[id].length() - 1) / self.block_size).map(|index| self.key_of(id, index));
        keys.take_while(|key| !self.is_sglang() || matches!(key, Key::Shared(..))).map_while(oldest_with).collect()
    }

    /// Gives a key to each of a request's full blocks that has none, and for whose index `key` has one.
    fn key_blocks(&mut self, id: usize, key: impl Fn(Key, usize) -> Option<Key>) {
        let full = (self.requests[id].computed + self.requests[id].scheduled) / self.block_size;
        for index in (0..full).filter(|_| self.config.prefix_caching) {
            let (block, key) = (self.requests[id].blocks[index], key(self.key_of(id, index), index));
            self.counter += 1;
            self.blocks[block].key = self.blocks[block].key.or(key.map(|key| (key, self.counter as u64)));
        }
    }

    fn key_prefix(&mut self, id: usize) {
        self.key_blocks(id, |key, _| matches!(key, Key::Shared(..)).then_some(key));
    }

    /// Frees the last block first. Blocks with a key wait at the back of the queue, and the others at its front.
    fn release(&mut self, id: usize) {
        self.key_blocks(id, |_, index| Some(Key::Own(id, index)));
        for block in std::mem::take(&mut self.requests[id].blocks).into_iter().rev() {
            self.blocks[block].holders -= 1;
            match self.blocks[block] {
                Block { holders: 0, key: Some(_) } => self.free.push_back(block),
                Block { holders: 0, key: None } => self.free.push_front(block),
                _ => {}
            }
        }
    }
}
