use super::*;
use crate::kv::{Piece, Text};

fn rows(text: impl AsRef<[u8]>) -> Vec<(f64, u32, u32, u32)> {
    let trace = Trace::parse("trace", text.as_ref()).unwrap();
    trace
        .rows
        .iter()
        .map(|Row { arrival, request }| (arrival.secs(), request.prompt, request.reasoning, request.answer))
        .collect()
}

fn refusal(text: &str) -> String {
    Trace::parse("trace.csv", text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn rows_are_sorted_with_ties_in_file_order_and_empty_ones_counted() {
    let text = "arrival_s,prompt_tokens,reasoning_tokens,answer_tokens\n2,1,5,6\n0.5,2,0,1\n2,3,7,0\n1,0,0,0\n3,9,,\n";
    assert_eq!(rows(text), [(0.5, 2, 0, 1), (2.0, 1, 5, 6), (2.0, 3, 7, 0)]);
    assert_eq!(Trace::parse("trace", text.as_bytes()).unwrap().skipped, 2);
}

#[test]
fn azure_dates_count_from_the_earliest() {
    let header = "TIMESTAMP,ContextTokens,GeneratedTokens\r\n";
    let want = [(0.0, 30, 0, 4), (1.25, 10, 0, 2)];
    assert_eq!(rows(format!("{header}2023-11-16 23:59:59.7500000,30,4\r\n2023-11-17 00:00:01.0000000,10,2\r\n")), want);
    assert_eq!(rows(format!("{header}2024-05-12 02:00:01.25+02:00,10,2\r\n2024-05-12 00:00:00+00:00,30,4\r\n")), want);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let tabs = "arrival_s\tprompt_tokens\toutput_tokens\r\n0.5\t1200\t30\r\n2\t15000\t7";
    let utf16: Vec<u8> = "\u{feff}".encode_utf16().chain(tabs.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for form in [
        utf16.as_slice(),
        b"arrival_s;prompt_tokens;output_tokens\n0,5;1.200;30\n2;15.000;7\n",
        b"\xef\xbb\xbfLoad test,,\n,,\nArrival_S, Prompt Tokens ,OUTPUT_TOKENS\n0.5,1200,30\n\n2,15000,7\n,,\n",
        b",user,output_tokens,prompt_tokens,arrival_s\r0,Zo\xeb,7.0,\"15,000\",2\r1,Al,30,\"1,200\",5e-1\r",
    ] {
        assert_eq!(rows(form), [(0.5, 1200, 0, 30), (2.0, 15_000, 0, 7)], "{}", String::from_utf8_lossy(form));
    }
}

#[test]
fn mooncake_hashes_are_shared_only_after_the_same_start() {
    let line = |time, hashes| {
        format!("{{\"timestamp\": {time}, \"input_length\": 700, \"output_length\": 5, \"hash_ids\": {hashes}}}\n")
    };
    let text = line(0, "[7, 8]") + &line(1500, "[7, 9]") + &line(1500, "[6, 8]");
    let trace = Trace::parse("trace", text.as_bytes()).unwrap();
    let pieces = |first, second| [Piece { text: Text(first), end: 512 }, Piece { text: Text(second), end: 700 }];
    assert_eq!(
        trace.rows.iter().map(|row| &*row.request.prefix).collect::<Vec<_>>(),
        [pieces(1, 2), pieces(1, 3), pieces(4, 5)]
    );
    assert_eq!(trace.rows[1].arrival.secs(), 1.5);
}

#[test]
fn a_fault_names_its_line_and_column() {
    let header = "arrival_s,prompt_tokens,output_tokens\r\n";
    for (text, words) in [
        (format!("{header}0,100,5\r\n\r\n1,many,5\r\n"), "line 4: prompt_tokens: \"many\""),
        (format!("{header}-1,100,5\n"), "line 2: arrival_s"),
        (format!("{header}0,100,2.5\n"), "line 2: output_tokens"),
        (format!("{header}0,1,200,5\n"), "line 2: the row has more cells"),
        ("arrival_s,output_tokens\n0,5\n".to_owned(), "no column prompt_tokens"),
        (header.to_owned(), "no request"),
        (String::new(), "empty"),
        ("{\"timestamp\": 0, \"input_length\": \"x\"}".to_owned(), "line 1: input_length"),
        (
            "{\"timestamp\": 0, \"input_length\": 64, \"output_length\": 1, \"hash_ids\": [1, 2, 3, 4]}".to_owned(),
            "not Mooncake's",
        ),
    ] {
        assert!(refusal(&text).contains(words), "{}", refusal(&text));
    }
}
