//! Users who leave, summaries of reasoning, agents with sub-agents and compaction, and answers that fit a screen.

use crate::harness::*;

/// One request, whose tokens come every 10 ms: 500 of reasoning, and then 10 of answer.
const THINKER: &str = "timing.step = '10ms'\nengine.async_scheduling = false\n\
                       workload = { concurrency = 1, requests = 1, prompt_tokens = 100, reasoning_tokens = 500, answer_tokens = 10 }";
/// One conversation. Each request takes 100 ms, and each turn adds 64 tokens to the 10 of the last answer.
const AGENT: &str = "timing.step = '10ms'\nengine = { async_scheduling = false, block_size = 1 }\n\
                     [workload]\nconcurrency = 1\nrequests = 1\nprompt_tokens = 100\nanswer_tokens = 10\n\
                     conversation = { turns = 2, added_tokens = 64 }";

#[test]
fn a_user_leaves_without_a_retry_unless_there_is_something_to_read() {
    let case = Case::new(&[THINKER, "client = { patience = '3s', retries = 2, first_byte_timeout = '2s' }"]);
    let run = case.run(&["sweep.reasoning.policy=['stream','summary','heartbeat']"]);
    assert_eq!(run.outcomes(), ["completed", "completed", "timed_out"]);
    assert_eq!((run.column("abandoned"), run.column("attempts")), (vec![0.0, 0.0, 1.0], vec![1.0; 3]));
    let left = &run.points[2];
    assert_eq!([figure(left, "requests.abandoned"), figure(left, "abandoned_gpu_share")], [1.0, 1.0]);
    assert_near(figure(left, "tokens.abandoned_output"), 300.0, 0.01);
    assert!(warning(left, "abandoned").is_some() && warning(left, "timed_out").is_none());
}

#[test]
fn patience_runs_on_through_retries_and_their_backoff() {
    let client = "reasoning.policy = 'hide'\nclient = { patience = '2500ms', first_byte_timeout = '1s', retries = 9, backoff = '1s' }";
    let run = Case::new(&[THINKER, client]).run(&[]);
    // Tries begin at 0 and 2 s, and the user leaves during the second.
    assert_eq!((run.column("attempts"), run.column("abandoned")), (vec![2.0], vec![1.0]));
}

#[test]
fn the_gpu_time_of_leavers_is_their_share_of_the_tokens() {
    // Half the users wait the 4 s for their answers, which take 401 steps.
    let changes = [
        "reasoning.policy=hide",
        "workload.requests=4000",
        "workload.reasoning_tokens=400",
        "workload.answer_tokens=1",
    ];
    let point = Case::new(&[THINKER, "client.patience = { min = '1s', max = '7s' }"]).point(&changes);
    // Leavers have a patience of 1 to 4 s, and so take 250 steps on average.
    assert_near(figure(&point, "requests.abandoned"), 2000.0, 0.05);
    assert_near(figure(&point, "abandoned_gpu_share"), 250.0 / (250.0 + 401.0), 0.05);
}

#[test]
fn a_user_who_leaves_a_conversation_counts_once_and_sub_agents_have_no_user() {
    // Each of two turns takes 10 ms to its first token, and outlasts the patience with a chance of a half.
    let changes = ["client.patience={min='5ms',max='15ms'}", "workload.requests=4000", "workload.think_time=1s"];
    let point =
        Case::new(&[AGENT]).point(&[&changes[..], &["workload.conversation.subagents={count=2,turns=1}"]].concat());
    assert_near(figure(&point, "tasks.abandoned"), 3000.0, 0.03);
    assert_eq!(point["requests"]["abandoned"], point["tasks"]["abandoned"]);
}

#[test]
fn a_compaction_that_cannot_work_and_a_boundless_task_are_named() {
    let case = Case::new(&[AGENT]);
    assert!(case.refusal(&["workload.conversation.compaction={at=1000}"]).contains("the summary alone have 2000"));
    let late = case.point(&["workload.conversation.compaction={at=9000}", "engine.max_model_len=300"]);
    assert!(warning(&late, "unused_key").unwrap().contains("compaction.at"));
    let huge = ["workload.conversation.turns=1000", "workload.conversation.subagents={count=16,turns=1000}"];
    assert!(case.refusal(&huge).contains("more than 20,000 requests"));
}

#[test]
fn a_summary_ends_the_wait_unless_the_answer_comes_first() {
    let case =
        Case::new(&[THINKER, "reasoning = { policy = 'summary', summary_every = 100, summary_delay = '300ms' }"]);
    let run = case.run(&["sweep.workload.reasoning_tokens=[500,110,50]"]);
    assert_eq!(run.column("ttft_ms"), [1300.0, 1110.0, 510.0]);
    assert_eq!(run.column("ttfat_ms"), [5010.0, 1110.0, 510.0]);
    assert_eq!(run.part("summary"), [300.0, 110.0, 0.0]);
    assert_eq!(case.run(&["client.stream=false"]).column("ttft_ms"), [5100.0]);
}

#[test]
fn summaries_keep_a_connection_alive_only_if_they_come_often_enough() {
    let case = Case::new(&[THINKER, "reasoning.policy = 'summary'\ngateway.idle_timeout = '1500ms'"]);
    assert_eq!(case.run(&["sweep.reasoning.summary_every=[100,200]"]).outcomes(), ["completed", "timed_out"]);
}

#[test]
fn sub_agents_run_side_by_side_on_their_parents_history_and_are_waited_for() {
    let run = Case::new(&[AGENT]).run(&["workload.conversation.subagents={count=3,turns=2}"]);
    assert_eq!(run.column("agent"), [0.0, 1.0, 2.0, 3.0, 1.0, 2.0, 3.0, 0.0]);
    assert_eq!(run.column("arrival_ms"), [0.0, 100.0, 100.0, 100.0, 200.0, 200.0, 200.0, 300.0]);
    assert_eq!(run.column("prompt_tokens"), [100.0, 174.0, 174.0, 174.0, 248.0, 248.0, 248.0, 174.0]);
    // The last token of an answer has no KV yet.
    assert_eq!([1, 4].map(|at| run.column("cached_tokens")[at]), [109.0, 183.0]);
    assert_eq!(figure(&run.points[0], "tasks.e2e_all_ms.max"), 400.0);

    let fresh = Case::new(&[AGENT]).run(&["workload.conversation.subagents={count=1,turns=1,fork=false}"]);
    assert_eq!((fresh.column("prompt_tokens")[1], fresh.column("cached_tokens")[1]), (64.0, 0.0));
}

#[test]
fn compaction_replaces_the_history_and_saves_the_conversation() {
    let case = Case::new(&[AGENT]);
    let long = ["workload.conversation.turns=6", "engine.max_model_len=300"];
    assert_eq!(case.run(&long).outcomes(), ["completed", "completed", "completed", "rejected"]);
    let run = case.run(&[long[0], long[1], "workload.conversation.compaction={summary_tokens=20}"]);
    // The third prompt would have 248 tokens, which is over 80% of the context.
    assert_eq!(run.column("prompt_tokens"), [100.0, 174.0, 184.0, 84.0, 158.0, 232.0]);
    assert_eq!(run.column("answer_tokens"), [10.0, 10.0, 20.0, 10.0, 10.0, 10.0]);
    assert_eq!([2, 3].map(|at| run.column("cached_tokens")[at]), [183.0, 0.0]);
}

#[test]
fn warnings_of_one_cause_are_merged_and_verbose_has_them_all() {
    let case = Case::new(&[MD1, "engine.kv_blocks = 1\nslo.ttft.p95 = '1s'"]);
    let print = |more: &[&str]| {
        let full = ["--set", "workload.rate=20", "--set", "engine.max_num_seqs=4", "--set", "workload.requests=2000"];
        case.print(&[&["run", "case.toml", "--no-plots"], &full[..], more].concat())
    };
    let (brief, verbose) = (print(&[]), print(&["--verbose"]));
    assert!(
        brief.contains("warning: overloaded") && brief.contains("kv_full") && !brief.contains("warning: kv_full"),
        "{brief}"
    );
    assert!(verbose.contains("warning: kv_full") && verbose.len() > brief.len(), "{verbose}");
}

#[test]
fn headings_give_the_verdict_and_never_name_a_replaced_gpu() {
    let case = Case::new(&["description = 'How fast is an H100?'", LLAMA, ONE_REQUEST]);
    let heading = |words: &[&str]| case.print(&[words, &["--no-plots"]].concat()).lines().next().unwrap().to_owned();
    assert_eq!(heading(&["run", "case.toml", "--set", "seed=2"]), "How fast is an H100?");
    assert_eq!(
        heading(&["run", "case.toml", "--set", "hardware.gpu=b200"]),
        "The scenario case, with hardware.gpu=b200"
    );
    let compared = heading(&["compare", "case.toml", "--set", "workload.requests=400", "--set-b", "network.rtt=1s"]);
    assert!(compared.starts_with("case.toml (network.rtt=1s) has a longer ttft p95 than case.toml"), "{compared}");
}
