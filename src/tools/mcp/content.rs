//! A server's result as text for a model.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

use crate::tools::Outcome;

pub fn outcome(result: CallToolResult) -> Outcome {
    // Other content repeats the structured result, which may hold an image's bytes as well.
    let only_links = result.content.iter().all(|it| matches!(it, ContentBlock::ResourceLink(_)));
    let structured = result.structured_content.filter(|_| only_links).map(|it| it.to_string());
    let parts: Vec<String> = result.content.into_iter().map(describe).chain(structured).collect();
    match (result.is_error, parts.join("\n")) {
        (Some(true), text) if text.is_empty() => Err("The tool failed, and gave no reason.".into()),
        (Some(true), text) => Err(text),
        (_, text) => Ok(text),
    }
}

fn describe(block: ContentBlock) -> String {
    let unshown = |what: &str, base64: &str| {
        format!("[{what}, {} bytes, not shown]", base64.trim_end_matches('=').len() * 3 / 4)
    };
    let unknown = || "[content of an unknown kind, not shown]".to_owned();
    match block {
        ContentBlock::Text(text) => text.text,
        ContentBlock::Image(image) => unshown(&image.mime_type, &image.data),
        ContentBlock::Audio(audio) => unshown(&audio.mime_type, &audio.data),
        ContentBlock::ResourceLink(link) => format!("[{}: {}]", link.name, link.uri),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("[{uri}]\n{text}"),
            ResourceContents::BlobResourceContents { uri, blob, .. } => unshown(&uri, &blob),
            _ => unknown(),
        },
        _ => unknown(),
    }
}
