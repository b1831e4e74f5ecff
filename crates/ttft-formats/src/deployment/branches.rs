//! Which commands of a script would run if it were started without arguments or variables from outside.

/// The `if` and `case` statements that are open at some place in a script.
pub struct Branches {
    open: Vec<Branch>,
    /// Whether tests are worked out. If not, every branch is unsettled.
    settles_tests: bool,
}

/// Each field is `None` if the script alone does not settle it.
#[derive(Clone, Copy)]
struct Branch {
    /// Whether the statement itself is reached.
    is_reached: Option<bool>,
    is_taken: Option<bool>,
    /// Whether an earlier branch of the same statement was taken.
    follows_taken: Option<bool>,
    /// Whether the condition is still being read.
    awaits_then: bool,
}

impl Branches {
    pub fn new(settles_tests: bool) -> Self {
        Self { open: Vec::new(), settles_tests }
    }

    /// Follows the keywords that a command begins with, and returns the words after them.
    pub fn follow<'a>(&mut self, words: &'a [String]) -> &'a [String] {
        let Some((first, rest)) = words.split_first() else { return words };
        let (is_reached, outcome) = (self.is_reached(), test(rest).filter(|_| self.settles_tests));
        let opened = |is_taken, awaits_then| Branch { is_reached, is_taken, follows_taken: Some(false), awaits_then };
        match (first.as_str(), self.open.last_mut()) {
            ("if", _) => self.open.push(opened(outcome, true)),
            ("case", _) => self.open.push(opened(None, false)),
            ("do" | "{", _) => return self.follow(rest),
            ("fi" | "esac", _) => drop(self.open.pop()),
            ("elif", Some(branch)) => *branch = Branch { awaits_then: true, ..branch.next(outcome) },
            ("else", Some(branch)) => {
                *branch = branch.next(Some(true));
                return self.follow(rest);
            }
            ("then", Some(branch)) => {
                branch.awaits_then = false;
                return self.follow(rest);
            }
            // A condition of several commands is not worked out.
            (_, Some(branch)) if branch.awaits_then => branch.is_taken = None,
            _ => {}
        }
        words
    }

    /// Whether a command at this place runs.
    pub fn is_reached(&self) -> Option<bool> {
        self.open.last().map_or(Some(true), |branch| {
            let is_entered = both(branch.is_taken, branch.follows_taken.map(|taken| !taken));
            if branch.awaits_then { branch.is_reached } else { both(branch.is_reached, is_entered) }
        })
    }
}

impl Branch {
    fn next(self, is_taken: Option<bool>) -> Self {
        let [earlier, own] = [self.follows_taken, self.is_taken].map(|taken| taken.map(|taken| !taken));
        Self { is_taken, follows_taken: both(earlier, own).map(|neither| !neither), awaits_then: false, ..self }
    }
}

fn both(a: Option<bool>, b: Option<bool>) -> Option<bool> {
    if a == Some(false) || b == Some(false) { Some(false) } else { a.and(b) }
}

/// The outcome of a test such as `[ 8 -gt 4 ]`, if it compares only plain words.
fn test(words: &[String]) -> Option<bool> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let (["[" | "[[", terms @ .., "]" | "]]"] | ["test", terms @ ..]) = &words[..] else { return None };
    match terms {
        _ if terms.iter().any(|term| term.contains(['$', '`', '*', '?'])) => None,
        ["-n", word] => Some(!word.is_empty()),
        ["-z", word] => Some(word.is_empty()),
        [a, "=" | "==", b] => Some(a == b),
        [a, "!=", b] => Some(a != b),
        [a, operator, b] => {
            let order = a.parse::<i64>().ok()?.cmp(&b.parse().ok()?);
            let operators = [
                ("-eq", order.is_eq()),
                ("-ne", order.is_ne()),
                ("-lt", order.is_lt()),
                ("-le", order.is_le()),
                ("-gt", order.is_gt()),
                ("-ge", order.is_ge()),
            ];
            operators.into_iter().find_map(|(name, holds)| (name == *operator).then_some(holds))
        }
        _ => None,
    }
}
