//! The commands of a shell script, with its own variables filled in. The real environment is never read.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex_lite::{Captures, Regex};

use super::base_name;
use crate::units::{Complaint, complaint};

/// Scripts within scripts, and what variables make of a command, are followed only so far.
const DEEPEST: usize = 8;
const LONGEST_COMMAND: usize = 1_000_000;
/// Stands in for a redirection while a command is split into words.
const REDIRECTION: &str = "\u{1}";

/// The smallest parts of a script that must stay whole.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let pieces = [
        r#"'[^']*'|"(?:\\.|[^"\\])*"|\\[ \t]*\n|\\."#,
        r"\$\{[^}]*\}|\$\(\([^\n]*?\)\)|\$\([^()]*\)|\$\w+",
        r#"<<-?[ \t]*['"]?\w+['"]?|\d?[<>]+(?:&\d)?|&>>?"#,
        r#"[^\s'"\\$<>;&|()#]+|."#,
    ];
    Regex::new(&format!("(?s){}", pieces.join("|"))).expect("the pattern is valid")
});
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\\$|\$(\w+)|\$\((\w+)\)|\$\{(\w+)(?:\[[@*]\])?(?::?[-=]([^}]*)|:?\?[^}]*|(:?\+)[^}]*)?\}")
        .expect("the pattern is valid")
});
static ASSIGNMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)^([A-Za-z_]\w*)(\+?)=(.*)$").expect("the pattern is valid"));

/// The variables that are known. An array's value is its words, quoted as in a script.
#[derive(Clone, Debug, Default)]
pub struct Variables {
    pub values: IndexMap<String, String>,
    arrays: IndexMap<String, String>,
    depth: usize,
}

#[derive(Debug, PartialEq)]
pub struct Command {
    pub line: usize,
    pub words: Vec<String>,
    /// The names of the variables that are set when the command runs.
    pub environment: Vec<String>,
}

impl Variables {
    /// Fills in each variable that is known, or has a default. `escape` is applied to its value.
    pub fn fill(&self, text: &str, escape: impl Fn(&str) -> String) -> String {
        let mut length = 0;
        let value = |found: &Captures| {
            let name = (1..=3).find_map(|at| found.get(at)).map_or("", |name| name.as_str());
            let default = found.get(4).map(|default| default.as_str().trim_matches(['"', '\'']));
            // `${NAME:+text}` is empty for a variable that is not set.
            if found.get(5).is_some() && !self.values.contains_key(name) {
                return String::new();
            }
            let value = self
                .values
                .get(name)
                .map(String::as_str)
                .or(default)
                .filter(|_| length < LONGEST_COMMAND && found.get(5).is_none());
            length += value.map_or(0, str::len);
            value.map_or(found[0].to_owned(), &escape)
        };
        VARIABLE.replace_all(text, value).into_owned()
    }

    /// A piece of a script with its variables filled in, still in the shell's syntax.
    fn expanded(&self, piece: &str, is_assigned: bool) -> String {
        let array = piece.trim_matches('"').strip_prefix("${").and_then(|name| name.strip_suffix("[@]}"));
        let escaped = |value: &str, marks: &[&str]| {
            marks.iter().fold(value.to_owned(), |value, mark| value.replace(mark, &format!("\\{mark}")))
        };
        match (array.and_then(|name| self.arrays.get(name)), piece.as_bytes()[0]) {
            (Some(words), _) => words.clone(),
            (_, b'"') => self.fill(piece, |value| escaped(value, &["\\", "\""])),
            (_, b'$') => match self.fill(piece, str::to_owned) {
                value if is_assigned || value == piece => format!("\"{}\"", escaped(&value, &["\\", "\""])),
                value => escaped(&value, &["\\", "\"", "'", "#"]),
            },
            _ => piece.to_owned(),
        }
    }

    /// Carries out a command that only assigns. A value that depends on a branch is not known.
    fn assign(&mut self, words: &[String], is_in_branch: bool) {
        let words =
            words.iter().skip_while(|word| ["then", "else", "export", "local", "readonly"].contains(&word.as_str()));
        for found in words.map(|word| ASSIGNMENT.captures(word)).collect::<Option<Vec<_>>>().unwrap_or_default() {
            let before = self.values.shift_remove(&found[1]).filter(|_| !found[2].is_empty());
            if !is_in_branch {
                self.values.insert(found[1].to_owned(), before.unwrap_or_default() + &found[3]);
            }
        }
    }
}

/// Whether a text only sets variables, as a `.env` file does.
pub fn only_assigns(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    let assigns = |line: &str| {
        let words = shlex::split(line.trim_start_matches("export ")).unwrap_or_default();
        words.len() == 1 && ASSIGNMENT.is_match(&words[0])
    };
    lines.peek().is_some() && lines.all(assigns)
}

/// The simple commands of a script, in order. Its here-documents go to `files`, under the names that they are written to.
pub fn commands(
    script: &str,
    variables: &mut Variables,
    files: &mut IndexMap<String, String>,
) -> Result<Vec<Command>, Complaint> {
    let mut reader = Reader {
        variables,
        files,
        text: String::new(),
        array: None,
        branches: 0,
        follows_test: false,
        found: Vec::new(),
    };
    let (script, mut at, mut line, mut first_line) = (format!("{script}\n"), 0, 1, 1);
    let (mut document, mut target): (Option<&str>, Option<String>) = (None, None);
    while let Some(piece) = PIECE.find_at(&script, at).map(|piece| piece.as_str()) {
        let (start, is_word_start) = (at, reader.text.is_empty() || reader.text.ends_with(char::is_whitespace));
        at += piece.len();
        match piece {
            "#" if is_word_start => at += script[at..].find('\n').unwrap_or(0),
            "(" if reader.text.ends_with('=') => reader.array = Some(std::mem::take(&mut reader.text)),
            ")" if reader.array.is_some() => reader.end_array(),
            "\n" if reader.array.is_some() => reader.text.push(' '),
            "\n" | ";" | "&" | "|" | "(" | ")" => {
                target = reader.end_command(first_line)?.or(target);
                reader.follows_test &= !["\n", ";"].contains(&piece);
                if let Some(opening) = document.take_if(|_| piece == "\n") {
                    at += reader.here_document(opening, &script[at..], target.take());
                }
            }
            _ if piece.starts_with('\\') && piece.ends_with('\n') => {}
            _ if piece.starts_with("<<") && !piece.ends_with('<') => document = Some(piece),
            _ if piece.trim_start_matches(|c: char| c == '&' || c.is_ascii_digit()).starts_with(['<', '>']) => {
                reader.text += &format!(" {REDIRECTION} {}", if piece.contains(">&") { "- " } else { "" })
            }
            _ => reader.add(piece),
        }
        line += script[start..at].matches('\n').count();
        first_line = if reader.text.trim_start().is_empty() { line } else { first_line };
        if reader.text.len() > LONGEST_COMMAND {
            return Err(complaint(format!("line {line}: the command has more than 1 MB"), "check its quotes"));
        }
    }
    Ok(reader.found)
}

/// Adds a command to `found`. If it hands a script to a shell, that script's commands are added in its place.
pub fn add(
    command: Command,
    variables: &Variables,
    files: &mut IndexMap<String, String>,
    found: &mut Vec<Command>,
) -> Result<(), Complaint> {
    let is_shell = |word: &String| ["sh", "bash", "zsh"].contains(&base_name(word));
    let takes_script = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let mut after_shell =
        command.words.iter().skip_while(|word| !is_shell(word)).skip_while(|word| !takes_script(word));
    let Some(script) = after_shell.nth(1).filter(|_| variables.depth < DEEPEST) else {
        found.push(command);
        return Ok(());
    };
    let mut inner = Variables { depth: variables.depth + 1, ..variables.clone() };
    // The words before the script, such as `docker run -e TP=8`, may set variables for it.
    command.words.iter().for_each(|word| inner.assign(std::slice::from_ref(word), false));
    found.extend(commands(script, &mut inner, files)?.into_iter().map(|own| Command { line: command.line, ..own }));
    Ok(())
}

struct Reader<'a> {
    variables: &'a mut Variables,
    files: &'a mut IndexMap<String, String>,
    /// The command so far, in the shell's syntax.
    text: String,
    /// While the words of an array are read, the `NAME=` or `NAME+=` before them.
    array: Option<String>,
    /// The `if` and `case` statements that are open.
    branches: u32,
    /// Whether a test stands earlier in this list of commands, as in `[ -n "$BIG" ] && TP=8`.
    follows_test: bool,
    found: Vec<Command>,
}

impl Reader<'_> {
    fn add(&mut self, piece: &str) {
        let word = self.text.rsplit(' ').next().unwrap_or_default();
        let is_assigned = piece.starts_with('$') && ASSIGNMENT.is_match(word);
        self.text += &self.variables.expanded(piece, is_assigned);
    }

    fn end_array(&mut self) {
        let (opening, words) = (self.array.take().unwrap_or_default(), std::mem::take(&mut self.text));
        let Some(found) = opening.split_whitespace().last().and_then(|word| ASSIGNMENT.captures(word)) else { return };
        let before = self.variables.arrays.shift_remove(&found[1]).filter(|_| !found[2].is_empty()).unwrap_or_default();
        let own = if self.branches > 0 || self.follows_test { format!("${}", &found[1]) } else { words };
        self.variables.arrays.insert(found[1].to_owned(), format!("{before} {own}"));
    }

    /// Ends the command. Returns the file that it writes to, if there is one.
    fn end_command(&mut self, line: usize) -> Result<Option<String>, Complaint> {
        let unclosed = || complaint(format!("line {line}: a quote is not closed"), "close it, or remove that line");
        let (mut all, mut words, mut target) =
            (shlex::split(&std::mem::take(&mut self.text)).ok_or_else(unclosed)?.into_iter(), Vec::new(), None);
        while let Some(word) = all.next() {
            if word == REDIRECTION { target = all.next() } else { words.push(word) }
        }
        match words.first().map(String::as_str) {
            None => return Ok(None),
            Some("if" | "case") => self.branches += 1,
            Some("fi" | "esac") => self.branches = self.branches.saturating_sub(1),
            Some("[" | "[[" | "test") => self.follows_test = true,
            Some("tee") => target = words.last().cloned(),
            Some(_) => self.variables.assign(&words, self.branches > 0 || self.follows_test),
        }
        let own = words.iter().filter_map(|word| Some(ASSIGNMENT.captures(word)?[1].to_owned()));
        let environment = self.variables.values.keys().cloned().chain(own).collect();
        add(Command { line, words, environment }, self.variables, self.files, &mut self.found)?;
        Ok(target)
    }

    /// Reads the here-document at the start of `rest`, and returns its length.
    fn here_document(&mut self, opening: &str, rest: &str, target: Option<String>) -> usize {
        let end = opening.trim_matches(|c: char| !c.is_alphanumeric() && c != '_');
        let body: String = rest.split_inclusive('\n').take_while(|line| line.trim() != end).collect();
        let length = body.len() + rest[body.len()..].find('\n').unwrap_or(0);
        let text = if opening.ends_with(['"', '\'']) { body } else { self.variables.fill(&body, str::to_owned) };
        self.files.extend(target.map(|target| (base_name(&target).to_owned(), text)));
        length
    }
}
