//! The errors that ttft reports, and how they are worded.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{Annotation, AnnotationKind, Level, Renderer, Snippet};

/// Why a scenario could not be loaded or run. Its text is ready to show to a user.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
#[non_exhaustive]
pub struct Error {
    text: String,
    is_bad_input: bool,
    /// Why the model cannot run on its GPUs, if that is the fault.
    unfit: Option<String>,
}

impl Error {
    /// Whether the input is at fault. Other errors are the machine's, such as a file that cannot be read.
    /// The text of an input error names the file, line, key and remedy.
    pub fn is_bad_input(&self) -> bool {
        self.is_bad_input
    }

    /// The fault and the remedy as two sentences, for a reader who has no file to look at.
    #[doc(hidden)]
    pub fn in_brief(&self) -> String {
        let parts = self.text.lines().next().into_iter().chain(self.text.split_once("= help: ").map(|parts| parts.1));
        let sentence = |part: &str| {
            // A key keeps its spelling.
            let is_key = part.split(' ').next().is_some_and(|word| word.contains(['.', '_']));
            let (first, rest) =
                part.split_at(usize::from(!is_key && part.starts_with(|c: char| c.is_ascii_lowercase())));
            format!("{}{rest}{}", first.to_uppercase(), if part.ends_with(['.', '?']) { "" } else { "." })
        };
        Vec::from_iter(parts.map(sentence)).join(" ")
    }

    #[doc(hidden)]
    pub fn unfit_because(self, reason: String) -> Self {
        Self { unfit: Some(reason), ..self }
    }

    #[doc(hidden)]
    pub fn unfit_reason(&self) -> Option<&str> {
        self.unfit.as_deref()
    }

    #[doc(hidden)]
    pub fn input(message: impl Display, remedy: impl Display) -> Self {
        Self { text: format!("{message}\n  = help: {remedy}"), is_bad_input: true, unfit: None }
    }

    /// Bad input in a file, from a fault and a remedy with a line break between them.
    #[doc(hidden)]
    pub fn complaint(file: &str, complaint: &str) -> Self {
        let (fault, remedy) = complaint.rsplit_once('\n').unwrap_or((complaint, ""));
        Self::input(format!("{file}: {fault}"), remedy)
    }

    #[doc(hidden)]
    pub fn io(action: &str, path: &Path, cause: impl Display) -> Self {
        Self::system(format!("cannot {action} {}: {cause}", path.display()))
    }

    #[doc(hidden)]
    pub fn system(text: String) -> Self {
        Self { text, is_bad_input: false, unfit: None }
    }

    /// Bad input, with the offending bytes of `text` underlined.
    #[doc(hidden)]
    pub fn at(file: &str, text: &str, span: Range<usize>, message: &str, remedy: &str) -> Self {
        Self::annotated(
            Snippet::source(text).path(file).annotation(AnnotationKind::Primary.span(span)),
            message,
            remedy,
        )
    }

    /// Bad input, with one whole line underlined, for a file that is too large to hold. `number` counts from 1.
    #[doc(hidden)]
    pub fn on_line(file: &str, number: usize, line: &str, message: &str, remedy: &str) -> Self {
        let snippet =
            Snippet::source(line).line_start(number).path(file).annotation(AnnotationKind::Primary.span(0..line.len()));
        Self::annotated(snippet, &format!("line {number}: {message}"), remedy)
    }

    fn annotated<'a>(snippet: Snippet<'a, Annotation<'a>>, message: &'a str, remedy: &'a str) -> Self {
        let report =
            Level::ERROR.no_name().primary_title(message).element(snippet).element(Level::HELP.message(remedy));
        Self { text: Renderer::plain().render(&[report]), is_bad_input: true, unfit: None }
    }
}

/// A fault in one scenario key. The scenario that holds the key finds its file and line.
#[derive(Clone, Debug)]
pub struct Problem {
    pub key: String,
    pub message: String,
    pub remedy: String,
}

impl Problem {
    pub fn new(key: impl Into<String>, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { key: key.into(), message: message.into(), remedy: remedy.into() }
    }
}

/// The remedy for an unknown name: the nearest known name, or else a list of all known names.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    // A long name is no misspelling, and would take long to compare.
    let name: String = name.to_lowercase().chars().take(100).collect();
    let is_start = |candidate: &str| candidate.strip_prefix(&name).is_some_and(|rest| rest.starts_with('-'));
    let likeness = |candidate| strsim::jaro_winkler(&name, candidate) + f64::from(u8::from(is_start(candidate)));
    let scored = known.iter().map(|candidate| (likeness(candidate), candidate));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, nearest)) if likeness > 0.85 => format!("did you mean `{nearest}`?"),
        _ => format!("use one of: {}", known.join(", ")),
    }
}
