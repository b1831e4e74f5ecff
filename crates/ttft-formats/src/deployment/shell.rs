//! The commands of a shell script, with its own variables filled in. The real environment is never read.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex_lite::{Captures, Regex};

use super::base_name;
use super::branches::Branches;
use super::files::Files;
use ttft_presets::FLAGS;
use ttft_text::units::{Complaint, complaint};

/// Scripts within scripts, and what variables make of a command, are followed only so far.
const DEEPEST: usize = 8;
const LONGEST_COMMAND: usize = 1_000_000;
/// These stand in for a redirection while a command is split into words. The second appends to its file.
const REDIRECTIONS: [&str; 2] = ["\u{1}", "\u{2}"];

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
    /// Whether every branch is read as one that may be taken, whatever its test says.
    pub leaves_tests_open: bool,
}

#[derive(Debug, PartialEq)]
pub struct Command {
    pub line: usize,
    pub words: Vec<String>,
    /// The variables of engines and routers that are set when the command runs.
    pub environment: IndexMap<String, String>,
    /// The engine's image, if a command that names one has handed this command to a shell.
    pub image: Option<String>,
}

/// The file that a command writes to.
struct Target {
    path: String,
    appends: bool,
    /// Whether it is settled that the command runs.
    is_sure: bool,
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
                .filter(|value| !(value.is_empty() && default.is_some() && found[0].contains(&format!("{name}:"))))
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

    /// Carries out a command that only assigns. A value that depends on an unsettled branch is not known, and so the
    /// variable stands for itself.
    fn assign(&mut self, words: &[String], is_in_branch: bool) {
        let words = words.iter().skip_while(|word| ["export", "local", "readonly"].contains(&word.as_str()));
        for found in words.map(|word| ASSIGNMENT.captures(word)).collect::<Option<Vec<_>>>().unwrap_or_default() {
            let before = self.values.shift_remove(&found[1]).filter(|_| !found[2].is_empty()).unwrap_or_default();
            let value = if is_in_branch { format!("${}", &found[1]) } else { before + &found[3] };
            self.values.insert(found[1].to_owned(), value);
        }
    }

    /// The variables that an engine or a router reads, with those that a command's own `words` assign.
    pub fn environment(&self, words: &[String]) -> IndexMap<String, String> {
        const LONGEST_VALUE: usize = 100;
        let own = words.iter().filter(|word| ASSIGNMENT.is_match(word)).filter_map(|word| word.split_once('='));
        let all = self.values.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(own);
        let read = all.filter(|(name, _)| FLAGS.reads_variable(name));
        read.map(|(name, value)| (name.to_owned(), value.chars().take(LONGEST_VALUE).collect())).collect()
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

/// The simple commands of a script, in order. Its here-documents go to `files`, under the paths that they are written to.
pub fn commands(script: &str, variables: &mut Variables, files: &mut Files) -> Result<Vec<Command>, Complaint> {
    let branches = Branches::new(!variables.leaves_tests_open);
    let mut reader =
        Reader { variables, files, text: String::new(), array: None, branches, follows_test: false, found: Vec::new() };
    let (script, mut at, mut line, mut first_line) = (format!("{script}\n"), 0, 1, 1);
    let (mut document, mut target): (Option<&str>, Option<Target>) = (None, None);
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
                target = target.filter(|_| document.is_some());
            }
            _ if piece.starts_with('\\') && piece.ends_with('\n') => {}
            _ if piece.starts_with("<<") && !piece.ends_with('<') => document = Some(piece),
            _ if piece.trim_start_matches(|c: char| c == '&' || c.is_ascii_digit()).starts_with(['<', '>']) => {
                let mark = REDIRECTIONS[usize::from(piece.ends_with(">>"))];
                reader.text += &format!(" {mark} {}", if piece.contains(">&") { "- " } else { "" })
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
    files: &mut Files,
    found: &mut Vec<Command>,
) -> Result<(), Complaint> {
    let is_shell = |word: &String| ["sh", "bash", "zsh"].contains(&base_name(word));
    let takes_script = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let mut after_shell =
        command.words.iter().skip_while(|word| !is_shell(word)).skip_while(|word| !takes_script(word));
    let evaluated = command.words.split_first().filter(|(first, _)| *first == "eval").map(|(_, rest)| rest.join(" "));
    let evaluated = evaluated.filter(|script| shlex::split(script).is_some());
    let Some(script) = evaluated.or(after_shell.nth(1).cloned()).filter(|_| variables.depth < DEEPEST) else {
        found.push(command);
        return Ok(());
    };
    let mut inner = Variables { depth: variables.depth + 1, ..variables.clone() };
    // The words before the script, such as `docker run -e TP=8`, may set variables for it.
    command.words.iter().for_each(|word| inner.assign(std::slice::from_ref(word), false));
    let image = command.words.into_iter().find(|word| FLAGS.engines.values().any(|dialect| dialect.is_image(word)));
    let nested = |own: Command| Command { line: command.line, image: own.image.or(image.clone()), ..own };
    found.extend(commands(&script, &mut inner, files)?.into_iter().map(nested));
    Ok(())
}

struct Reader<'a> {
    variables: &'a mut Variables,
    files: &'a mut Files,
    /// The command so far, in the shell's syntax.
    text: String,
    /// While the words of an array are read, the `NAME=` or `NAME+=` before them.
    array: Option<String>,
    branches: Branches,
    /// Whether a test stands earlier in this list of commands, as in `[ -n "$BIG" ] && TP=8`.
    follows_test: bool,
    found: Vec<Command>,
}

impl Reader<'_> {
    /// Whether the present command runs, if the script settles that.
    fn is_reached(&self) -> Option<bool> {
        self.branches.is_reached().filter(|&is_reached| !(is_reached && self.follows_test))
    }

    fn add(&mut self, piece: &str) {
        let word = self.text.rsplit(' ').next().unwrap_or_default();
        let is_assigned = piece.starts_with('$') && ASSIGNMENT.is_match(word);
        self.text += &self.variables.expanded(piece, is_assigned);
    }

    fn end_array(&mut self) {
        let (opening, words) = (self.array.take().unwrap_or_default(), std::mem::take(&mut self.text));
        let opening: Vec<String> = opening.split_whitespace().map(String::from).collect();
        let name = self.branches.follow(&opening).last().filter(|_| self.is_reached() != Some(false));
        let Some(found) = name.and_then(|word| ASSIGNMENT.captures(word)) else { return };
        let before = self.variables.arrays.shift_remove(&found[1]).filter(|_| !found[2].is_empty()).unwrap_or_default();
        let own = if self.is_reached().is_none() { format!("${}", &found[1]) } else { words };
        self.variables.arrays.insert(found[1].to_owned(), format!("{before} {own}"));
    }

    /// Ends the command. Returns the file that it writes to, if there is one.
    fn end_command(&mut self, line: usize) -> Result<Option<Target>, Complaint> {
        let unclosed = || complaint(format!("line {line}: a quote is not closed"), "close it, or remove that line");
        let (mut all, mut words, mut target) =
            (shlex::split(&std::mem::take(&mut self.text)).ok_or_else(unclosed)?.into_iter(), Vec::new(), None);
        while let Some(word) = all.next() {
            match REDIRECTIONS.iter().position(|mark| *mark == word) {
                Some(kind) => target = all.next().map(|path| (path, kind == 1)),
                None => words.push(word),
            }
        }
        let words = self.branches.follow(&words).to_vec();
        let is_reached = self.is_reached();
        match words.first().map(String::as_str).filter(|_| is_reached != Some(false)) {
            None => return Ok(None),
            Some("[" | "[[" | "test") => self.follows_test = true,
            Some("read" | "for") => {
                let names = words[1..].iter().take_while(|word| *word != "in");
                names.for_each(|name| self.variables.assign(&[format!("{name}=")], true));
            }
            Some("tee") => target = words.last().map(|path| (path.clone(), words.iter().any(|word| word == "-a"))),
            Some(_) => self.variables.assign(&words, is_reached.is_none()),
        }
        let environment = self.variables.environment(&words);
        let target = target.map(|(path, appends)| Target { path, appends, is_sure: is_reached.is_some() });
        if let (Some(target), [echo, text @ ..]) = (&target, &words[..])
            && echo == "echo"
        {
            let text = match text {
                [flag, text @ ..] if flag == "-e" => text.join(" ").replace("\\n", "\n"),
                _ => text.join(" "),
            };
            self.files.write(&target.path, &(text + "\n"), target.appends, target.is_sure);
        }
        add(Command { line, words, environment, image: None }, self.variables, self.files, &mut self.found)?;
        Ok(target)
    }

    /// Reads the here-document at the start of `rest`, and returns its length.
    fn here_document(&mut self, opening: &str, rest: &str, target: Option<Target>) -> usize {
        let end = opening.trim_matches(|c: char| !c.is_alphanumeric() && c != '_');
        let body: String = rest.split_inclusive('\n').take_while(|line| line.trim() != end).collect();
        let length = body.len() + rest[body.len()..].find('\n').unwrap_or(0);
        let text = if opening.ends_with(['"', '\'']) { body } else { self.variables.fill(&body, str::to_owned) };
        if let Some(target) = target {
            self.files.write(&target.path, &text, target.appends, target.is_sure);
        }
        length
    }
}
