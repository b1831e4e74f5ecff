use std::cell::Cell;

use serde_json::json;
use ttft_sim::time::Nanos;

use super::failure::Kind;
use super::stream::{Opening, Reply, Usage, read};

const DONE: &str = "data: [DONE]\n\n";

fn delta(field: &str, text: &str) -> String {
    format!("data: {}\n\n", json!({ "choices": [{ "delta": { field: text }, "finish_reason": null }], "usage": null }))
}

fn usage(usage: serde_json::Value) -> String {
    format!("data: {}\n\n", json!({ "choices": [], "usage": usage }))
}

/// Reads a stream whose first byte comes at time 0, and whose n-th chunk comes at time n.
fn reply(events: &[&str]) -> Result<Reply, Kind> {
    let ticks = Cell::new(0);
    let clock = || Nanos(ticks.replace(ticks.get() + 1));
    read(events.concat().as_bytes(), clock, &mut || true).map_err(|failure| failure.kind)
}

fn firsts(events: &[&str]) -> [Option<u64>; 2] {
    let reply = reply(&[events, &[DONE]].concat()).unwrap();
    [reply.first_reasoning, reply.first_answer].map(|time| time.map(|time| time.0))
}

#[test]
fn a_complaint_has_no_escapes_to_hide_a_key_in() {
    assert_eq!(super::stream::complaint(r#"{"input": "sk\/a\u002bb"}"#), r#"{"input":"sk/a+b"}"#);
}

#[test]
fn a_role_a_comment_and_an_empty_delta_are_no_token() {
    let events = [": keep-alive\n\n", &delta("role", "assistant"), &delta("content", ""), &delta("content", "Hi")];
    assert_eq!(firsts(&events), [None, Some(3)]);
    assert_eq!(reply(&[&events[..3], &[DONE]].concat()), Err(Kind::NoToken));
}

#[test]
fn reasoning_is_told_from_the_answer_in_each_of_its_forms() {
    let content = |texts: &[&str]| texts.iter().map(|text| delta("content", text)).collect::<String>();
    for field in ["reasoning_content", "reasoning"] {
        assert_eq!(firsts(&[&delta(field, ""), &delta(field, "Hm"), &content(&["\n\n", "Yes"])]), [Some(2), Some(4)]);
    }
    assert_eq!(firsts(&[&content(&["<thi", "nk>Hm", "</th", "ink>\n", "Yes"])]), [Some(1), Some(5)]);
    assert_eq!(firsts(&[&content(&["Hm", "</think>Yes"])]), [Some(1), Some(2)]);
    assert_eq!(firsts(&[&content(&["\n<think>", "Hm"])]), [Some(1), None]);
    assert_eq!(firsts(&[&content(&["A ", "<think>", " tag"])]), [None, Some(1)]);
}

#[test]
fn counts_come_from_usage_in_each_providers_words() {
    let counted = |json| reply(&[&delta("content", "Many tokens"), &usage(json), DONE]).unwrap();
    let openai = counted(
        json!({ "prompt_tokens": 90, "completion_tokens": 30, "prompt_tokens_details": { "cached_tokens": 64 },
                                 "completion_tokens_details": { "reasoning_tokens": 20 } }),
    );
    assert_eq!(openai.usage, Some(Usage { prompt: 90, output: 30, reasoning: Some(20), cached: Some(64) }));
    assert_eq!(openai.hidden(), 20);
    let deepseek = counted(
        json!({ "prompt_tokens": 90, "completion_tokens": 30, "total_tokens": 120, "prompt_cache_hit_tokens": 0 }),
    );
    assert_eq!(deepseek.usage, Some(Usage { prompt: 90, output: 30, reasoning: None, cached: Some(0) }));
    let vllm = counted(json!({ "prompt_tokens": 90, "completion_tokens": 30, "prompt_tokens_details": null }));
    assert_eq!(vllm.usage.unwrap().cached, None);
}

#[test]
fn events_may_end_in_crlf_and_span_lines() {
    let event = "id: 1\r\ndata:{\"choices\":\r\ndata: [{\"delta\": {\"content\": \"Hi\"}}]}\r\n\r\n";
    assert_eq!(reply(&[event, "data: [DONE]"]).unwrap().first_answer, Some(Nanos(1)));
}

#[test]
fn a_stream_that_fails_gives_no_times() {
    let token = delta("content", "Hi");
    let ends = [
        ("", Kind::Cut),
        ("data: {\"choices\": [{\"del", Kind::Cut),
        ("data: {\"error\": {\"message\": \"out of memory\"}}\n\n", Kind::InStream),
        ("data: {\"object\": \"error\", \"message\": \"out of memory\"}\n\n", Kind::InStream),
        ("event: error\ndata: overloaded\n\n", Kind::InStream),
        ("data: {\"choices\": [{\"finish_reason\": \"insufficient_system_resource\"}]}\n\n", Kind::InStream),
    ];
    for (end, kind) in ends {
        assert_eq!(reply(&[&token, end]), Err(kind), "{end}");
    }
    assert_eq!(reply(&["{\"choices\": [{\"message\": {\"content\": \"Hi\"}}]}"]), Err(Kind::NoStream));
}

#[test]
fn events_may_end_in_a_return_alone() {
    assert_eq!(firsts(&[&delta("content", "Hi").replace('\n', "\r")]), [None, Some(1)]);
}

#[test]
fn text_at_the_limit_is_reasoning_if_the_model_begins_in_it() {
    let at_limit = "data: {\"choices\": [{\"finish_reason\": \"length\"}]}\n\n";
    let cut = reply(&[&delta("content", "Okay, so"), at_limit, DONE]).unwrap();
    let whole = reply(&[&delta("content", "Easy.</think>Four"), DONE]).unwrap();
    assert_eq!((cut.opening, whole.opening), (Opening::Unknown, Opening::Thinking));
    assert_eq!(
        [Opening::Thinking, Opening::Plain].map(|model| cut.of_model(model).first_answer),
        [None, Some(Nanos(1))]
    );
}

/// One tick passes for each token.
/// The summary comes with the last of 100 reasoning tokens, and five answer tokens follow.
#[test]
fn a_summary_hides_the_reasoning_before_it() {
    let counts = usage(json!({ "prompt_tokens": 9, "completion_tokens": 105, "reasoning_tokens": 100 }));
    let events = [&delta("reasoning", "In short."), &delta("content", "word ").repeat(5), &counts, DONE];
    assert_eq!(reply(&events).unwrap().hidden(), 99);
}
