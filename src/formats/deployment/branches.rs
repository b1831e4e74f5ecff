//! Which commands of a script would run if it were started without arguments or variables from outside.

/// The `if` and `case` statements that are open at some place in a script.
#[derive(Default)]
pub struct Branches(Vec<Branch>);

/// Each field is `None` if the script alone does not settle it.
#[derive(Clone, Copy)]
struct Branch {
    is_taken: Option<bool>,
    /// Whether an earlier branch of the same statement was taken.
    follows_taken: Option<bool>,
    /// Whether the condition is still being read.
    awaits_then: bool,
}

impl Branches {
    /// Follows the keywords that a command begins with, and returns the words after them.
    pub fn follow<'a>(&mut self, words: &'a [String]) -> &'a [String] {
        let Some((first, rest)) = words.split_first() else { return words };
        match (first.as_str(), self.0.last_mut()) {
            ("if", _) => self.0.push(Branch { is_taken: test(rest), follows_taken: Some(false), awaits_then: true }),
            ("case", _) => self.0.push(Branch { is_taken: None, follows_taken: None, awaits_then: false }),
            ("fi" | "esac", _) => drop(self.0.pop()),
            ("elif", Some(branch)) => *branch = Branch { awaits_then: true, ..branch.next(test(rest)) },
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
        let is_entered = |branch: &Branch| both(branch.is_taken, branch.follows_taken.map(|taken| !taken));
        self.0.iter().filter(|branch| !branch.awaits_then).map(is_entered).fold(Some(true), both)
    }
}

impl Branch {
    fn next(self, is_taken: Option<bool>) -> Self {
        let [earlier, own] = [self.follows_taken, self.is_taken].map(|taken| taken.map(|taken| !taken));
        Self { is_taken, follows_taken: both(earlier, own).map(|neither| !neither), awaits_then: false }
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
