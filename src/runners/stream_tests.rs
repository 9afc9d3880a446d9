//! The stream parsers give one answer however the bytes are split, and never panic.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::TurnResult;
use super::anthropic::Blocks;
use super::http::{Assembler, Decoder};
use super::openai::Completion;
use crate::domain::ids::TurnId;

const OPENAI: &str = concat!(
    "\u{feff}data: {\"choices\":[{\"delta\":{\"reasoning_content\":\"hm\",\"content\":\"Café 海 \\ud83c\"}}]}\r\n\r\n",
    ": comment\rdata: {\"choices\":\rdata: [{\"delta\":{\"content\":\"\\udfac\\n\"}}]}\r\r",
    "data:{\"choices\":[{\"delta\":{\"tool_calls\":[{\"index\":0,\"id\":\"a\",\"function\":{\"name\":\"f\",\"arguments\":\"{\\\"x\\\"\"}}]}}]}\n\n",
    "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"index\":0,\"function\":{\"arguments\":\":1}\"}}]},\"finish_reason\":\"tool_calls\"}]}\n\n",
    "data: {\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":3,\"total_tokens\":20}}\n\ndata: [DONE]",
);

const ANTHROPIC: &str = concat!(
    "event: message_start\r\ndata: {\"type\":\"message_start\",\"message\":{\"content\":[],\"usage\":{\"input_tokens\":9,\"output_tokens\":1}}}\r\n\r\n",
    "data: {\"type\":\"content_block_start\",\"index\":0,\"content_block\":{\"type\":\"thinking\",\"thinking\":\"hm\"}}\n\n",
    "data: {\"type\":\"content_block_delta\",\"index\":1,\"delta\":{\"type\":\"text_delta\",\"text\":\"Café 海 🎬\\n\"}}\n\n",
    "data: {\"type\":\"content_block_start\",\"index\":2,\"content_block\":{\"type\":\"tool_use\",\"id\":\"a\",\"name\":\"f\",\"input\":{}}}\n\n",
    "data: {\"type\":\"content_block_delta\",\"index\":2,\"delta\":{\"type\":\"input_json_delta\",\"partial_json\":\"{\\\"x\\\":1}\"}}\n\n",
    "data: {\"type\":\"message_delta\",\"delta\":{\"stop_reason\":\"tool_use\"},\"usage\":{\"output_tokens\":11}}\n\n",
    "data: {\"type\":\"message_stop\"}\n\n",
);

const WHOLE: &str = r#" {"choices":[{"message":{"content":[{"type":"text","text":"Café 海 🎬\n"}],
    "tool_calls":[{"id":"a","function":{"name":"f","arguments":{"x":1}}}]}}],
    "usage":{"prompt_tokens":9,"completion_tokens":11}}"#;

fn decode<A: Assembler + Default>(
    bytes: &[u8],
    cuts: &[Index],
) -> Result<A, crate::domain::fault::Fault> {
    let mut cuts: Vec<_> =
        cuts.iter().map(|cut| cut.index(bytes.len() + 1)).chain([0, bytes.len()]).collect();
    cuts.sort_unstable();
    let (mut decoder, mut reply) = (Decoder::default(), A::default());
    cuts.windows(2)
        .try_for_each(|span| decoder.feed(&bytes[span[0]..span[1]], &mut reply, Some(&drop)))?;
    decoder.finish(&mut reply, Some(&drop)).map(|()| reply)
}

fn parse(is_anthropic: bool, bytes: &[u8], cuts: &[Index]) -> TurnResult {
    match is_anthropic {
        true => decode::<Blocks>(bytes, cuts).map(|reply| reply.into_reply(TurnId(1))),
        false => decode::<Completion>(bytes, cuts).map(|reply| reply.into_reply(TurnId(1))),
    }
}

fn any_cuts() -> impl Strategy<Value = Vec<Index>> {
    prop::collection::vec(any::<Index>(), 0..200)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_sound_stream_gives_its_answer_however_it_is_split(
        stream in prop::sample::select(vec![OPENAI, ANTHROPIC, WHOLE]),
        cuts in any_cuts(),
    ) {
        let reply = parse(stream == ANTHROPIC, stream.as_bytes(), &cuts).unwrap();
        prop_assert_eq!(reply.text.plain(), "Café 海 🎬\n");
        prop_assert_eq!((reply.calls.len(), reply.calls[0].arguments.get()), (1, r#"{"x":1}"#));
        prop_assert_eq!(reply.usage.map(|usage| (usage.input_tokens, usage.output_tokens)), Some((9, 11)));
    }

    #[test]
    fn a_damaged_stream_gives_one_result_however_it_is_split(
        stream in prop::sample::select(vec![OPENAI, ANTHROPIC, WHOLE]),
        is_anthropic: bool,
        damage in prop::collection::vec(
            (any::<Index>(), prop_oneof![any::<u8>(), prop::sample::select(b"\r\n\"\\{}[]:,09".to_vec())]),
            1..6,
        ),
        end: Option<Index>,
        cuts in any_cuts(),
    ) {
        let mut bytes = stream.as_bytes().to_vec();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(end.map_or(usize::MAX, |end| end.index(bytes.len())));
        // Messages may name a column, which leading white space shifts.
        let result = |cuts| parse(is_anthropic, &bytes, cuts).map_err(|fault| fault.kind);
        prop_assert_eq!(result(&cuts), result(&[]));
    }
}
