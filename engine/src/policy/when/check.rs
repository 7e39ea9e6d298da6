//! Type-checks an expression and rewrites it. Spans here count bytes of the expression.

use std::fmt::Display;

use rhai::{Engine, Expr, FnCallExpr, LexError, OptimizationLevel, ParseError, ParseErrorType, Position, Stmt, Token};

use super::bounds::Bounds;
use super::clues;
use super::functions::{self, Type};
use crate::policy::sieve::Clue;
use crate::session::{FactName, FactSet};
use crate::syntax::{Code, Finding, Span, parse_time};

pub(super) const MAX_DEPTH: usize = 128;

/// An expression that is true or false for any session.
pub(super) struct Checked {
    /// Rhai over `now` and the variables [`value_of`] and [`guard_of`] each fact.
    pub(super) code: String,
    pub(super) facts: FactSet,
    pub(super) reads_now: bool,
    pub(super) bounds: Bounds,
    pub(super) clues: Vec<Clue>,
}

pub(super) fn value_of(fact: FactName) -> String {
    format!("the_{}", fact.name())
}

pub(super) fn guard_of(fact: FactName) -> String {
    format!("has_{}", fact.name())
}

pub(super) fn check(text: &str) -> Result<Checked, Vec<Finding>> {
    let mut parser = Engine::new_raw();
    parser.set_optimization_level(OptimizationLevel::None).set_max_expr_depths(MAX_DEPTH, 1);
    parser.set_allow_anonymous_fn(false).set_allow_switch_expression(false).set_allow_looping(false);
    // Rhai reserves `shared`, which is a fact.
    #[expect(deprecated, reason = "Rhai marks this as unstable, and its minor version is pinned")]
    parser.on_parse_token(|token, _, _| match token {
        Token::Reserved(word) if FactName::parse(&word).is_some() => Token::Identifier(word),
        other => other,
    });
    let mut checker = Checker { text, findings: Vec::new(), facts: FactSet::default(), reads_now: false };
    let ast = parser.compile_expression(text).map_err(|error| vec![checker.syntax_error(&error)])?;
    let whole = Span::new(0, text.len());
    let term = checker.block(ast.statements(), whole);
    let code = checker.test(term, whole).ok_or_else(|| std::mem::take(&mut checker.findings))?;
    let (bounds, clues) = match ast.statements() {
        [Stmt::Expr(expr)] => (Bounds::of(expr), clues::of(expr)),
        _ => Default::default(),
    };
    Ok(Checked { code, facts: checker.facts, reads_now: checker.reads_now, bounds, clues })
}

/// A checked part of an expression.
struct Term {
    of: Type,
    code: String,
    /// The facts that `code` reads with no guard yet. The nearest test around it is false without them.
    unguarded: FactSet,
}

impl Term {
    fn new(of: Type, code: String) -> Self {
        Self { of, code, unguarded: FactSet::default() }
    }

    fn guards(&self) -> Vec<String> {
        FactName::ALL.iter().filter(|fact| self.unguarded.contains(**fact)).map(|fact| guard_of(*fact)).collect()
    }

    fn guarded(self) -> Self {
        match self.guards().join(" && ") {
            guards if guards.is_empty() || self.of != Type::Flag => self,
            guards => Self::new(Type::Flag, format!("({guards} && {})", self.code)),
        }
    }
}

/// Each method gives `None` only once a finding says why.
struct Checker<'a> {
    text: &'a str,
    findings: Vec<Finding>,
    facts: FactSet,
    reads_now: bool,
}

impl Checker<'_> {
    fn fail<T>(&mut self, code: Code, span: Span, message: impl Display, help: impl Display) -> Option<T> {
        self.findings.push(Finding::new(code, span, message).help(help));
        None
    }

    /// The word or the operator at `position`.
    fn span(&self, position: Position) -> Span {
        let Some((line, column)) = position.line().zip(position.position()) else {
            return Span::new(0, self.text.len());
        };
        let line_start: usize = self.text.split_inclusive('\n').take(line - 1).map(str::len).sum();
        let start =
            self.text[line_start..].char_indices().nth(column - 1).map_or(self.text.len(), |(at, _)| line_start + at);
        let rest = &self.text[start..];
        let word = rest.trim_start_matches(|character: char| character.is_alphanumeric() || character == '_');
        let operator = rest.trim_start_matches(['<', '>', '=', '!', '&', '|', '?']);
        let length = (rest.len() - word.len().min(operator.len())).max(rest.chars().next().map_or(0, char::len_utf8));
        Span::new(start, start + length)
    }

    fn syntax_error(&self, error: &ParseError) -> Finding {
        let span = self.span(error.position());
        let finding = |code, message: &str| Finding::new(code, span, message);
        match (error.err_type(), &self.text[span.start..span.end]) {
            (ParseErrorType::ExprTooDeep, _) => finding(Code::TooLarge, "this expression is too deeply nested")
                .help("split it over several `when` lines, or test a list with `in`"),
            (ParseErrorType::BadInput(LexError::MalformedChar(_)), _) => {
                finding(Code::WhenSyntax, "text in Rhai takes double quotes")
                    .help(r##"use a raw string around it: when #"session.title == "draft""#"##)
            }
            (_, "=" | "===") => finding(Code::WhenSyntax, "this is not a comparison").fix("=="),
            (_, "and") => finding(Code::WhenSyntax, "Rhai has no `and`").fix("&&"),
            (_, "or") => finding(Code::WhenSyntax, "Rhai has no `or`").fix("||"),
            (other, _) => finding(Code::WhenSyntax, &format!("this is not one Rhai expression: {other}"))
                .help("for example: session.cost < 0.05 && session.age > days(30)"),
        }
    }

    fn unsupported<T>(&mut self, span: Span) -> Option<T> {
        let help = "it takes facts, constants, lists, operators, `if … else` and the functions in docs/policy.md";
        self.fail(Code::WhenSyntax, span, "`when` does not support this", help)
    }

    /// The code of a term that must be true or false.
    fn test(&mut self, term: Option<Term>, span: Span) -> Option<String> {
        match term?.guarded() {
            Term { of: Type::Flag, code, .. } => Some(code),
            Term { of, .. } => {
                let help = "compare it with something, as in `session.cost < 1`";
                self.fail(Code::WhenType, span, format!("this is {of}, where true or false is needed"), help)
            }
        }
    }

    fn operand(&mut self, expr: &Expr) -> Option<String> {
        let term = self.term(expr);
        self.test(term, self.span(expr.start_position()))
    }

    /// Checks every expression, even after one has failed.
    fn terms<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Option<Vec<Term>> {
        exprs.into_iter().map(|expr| self.term(expr)).collect::<Vec<_>>().into_iter().collect()
    }

    fn block(&mut self, statements: &[Stmt], span: Span) -> Option<Term> {
        match statements {
            [Stmt::Expr(expr)] => self.term(expr),
            [Stmt::FnCall(call, position)] => self.call(call, None, *position),
            [Stmt::If(flow, position)] => {
                let span = self.span(*position);
                let condition = self.operand(&flow.expr);
                let arms = self.block(flow.body.statements(), span).zip(self.block(flow.branch.statements(), span));
                let (then, otherwise) = arms.map(|(then, otherwise)| (then.guarded(), otherwise.guarded()))?;
                let unguarded = then.unguarded.union(otherwise.unguarded);
                self.choice(&condition?, &then, &otherwise, span).map(|term| Term { unguarded, ..term })
            }
            _ => self.unsupported(span),
        }
    }

    fn choice(&mut self, condition: &str, then: &Term, otherwise: &Term, span: Span) -> Option<Term> {
        if then.of != otherwise.of {
            let message = format!("one side is {} and the other is {}", then.of, otherwise.of);
            return self.fail(Code::WhenType, span, message, "give both the same type");
        }
        let code = format!("(if {condition} {{ {} }} else {{ {} }})", then.code, otherwise.code);
        Some(Term { of: then.of, code, unguarded: otherwise.unguarded })
    }

    fn term(&mut self, expr: &Expr) -> Option<Term> {
        let span = |checker: &Self| checker.span(expr.position());
        match expr {
            Expr::BoolConstant(value, _) => Some(Term::new(Type::Flag, value.to_string())),
            Expr::IntegerConstant(value, _) => Some(Term::new(Type::Number, format!("({value})"))),
            Expr::FloatConstant(value, _) if value.is_finite() => {
                Some(Term::new(Type::Number, format!("({:?})", **value)))
            }
            Expr::StringConstant(text, _) => Some(Term::new(Type::Text, literal(text))),
            Expr::CharConstant(character, _) => Some(Term::new(Type::Text, literal(&character.to_string()))),
            Expr::Array(items, _) => self.list(items, span(self)),
            Expr::Variable(variable, ..) => self.variable(&variable.1, span(self)),
            Expr::FnCall(call, position) => self.call(call, None, *position),
            Expr::Dot(dot, ..) => match &dot.lhs {
                Expr::Variable(variable, ..) if variable.1 == "session" => self.member(None, &dot.rhs),
                receiver => self.term(receiver).and_then(|receiver| self.member(Some(receiver), &dot.rhs)),
            },
            Expr::And(operands, _) | Expr::Or(operands, _) => {
                let operands: Vec<_> = operands.iter().map(|operand| self.operand(operand)).collect();
                let operator = if matches!(expr, Expr::And(..)) { " && " } else { " || " };
                let code = operands.into_iter().collect::<Option<Vec<_>>>()?.join(operator);
                Some(Term::new(Type::Flag, format!("({code})")))
            }
            Expr::Coalesce(operands, _) => {
                let span = span(self);
                let mut terms = self.terms(operands.iter())?.into_iter().rev();
                let last = terms.next()?;
                terms.try_fold(last, |otherwise, then| match then.guards().join(" && ") {
                    guards if guards.is_empty() => Some(then),
                    guards => self.choice(&guards, &then, &otherwise, span),
                })
            }
            Expr::Stmt(block) => self.block(block.statements(), span(self)),
            Expr::Unit(_) => {
                let help = r#"give a fact that may be absent a default: `(session.title ?? "") == ""`"#;
                self.fail(Code::WhenType, span(self), "no fact is ever `()`", help)
            }
            _ => self.unsupported(span(self)),
        }
    }

    fn variable(&mut self, name: &str, span: Span) -> Option<Term> {
        if name == "now" {
            self.reads_now = true;
            return Some(Term::new(Type::Time, name.to_owned()));
        }
        let finding = Finding::new(Code::UnknownName, span, format!("`{name}` is not a value"));
        self.findings.push(match FactName::parse(name) {
            Some(_) => finding.fix(format!("session.{name}")),
            None if name == "session" => finding.help("name one of its facts, as in `session.cost`"),
            None => finding.suggest(name, &["session", "now"], str::to_owned),
        });
        None
    }

    /// What follows a dot. With no `receiver`, it follows `session`.
    fn member(&mut self, receiver: Option<Term>, member: &Expr) -> Option<Term> {
        let span = self.span(member.position());
        match (member, receiver) {
            (Expr::Dot(chain, ..), receiver) => {
                let next = self.member(receiver, &chain.lhs)?;
                self.member(Some(next), &chain.rhs)
            }
            (Expr::Property(property, _), None) => self.fact(&property.2, span),
            (Expr::Property(property, _), Some(receiver)) => self.apply(&property.2, &[receiver], span),
            (Expr::MethodCall(call, position), receiver @ Some(_)) => self.call(call, receiver, *position),
            _ => self.unsupported(span),
        }
    }

    fn fact(&mut self, name: &str, span: Span) -> Option<Term> {
        let Some(fact) = FactName::parse(name) else {
            let names: Vec<_> = FactName::ALL.iter().map(|fact| fact.name()).collect();
            let finding = Finding::new(Code::UnknownName, span, format!("a session has no `{name}`"));
            self.findings.push(finding.suggest(name, &names, str::to_owned));
            return None;
        };
        self.facts = self.facts.with(fact);
        Some(Term { of: fact.fact_type().into(), code: value_of(fact), unguarded: FactSet::of(&[fact]) })
    }

    fn list(&mut self, items: &[Expr], span: Span) -> Option<Term> {
        let items = self.terms(items)?;
        let all = |of| items.iter().all(|item| item.of == of);
        let of = match (all(Type::Text), all(Type::Number)) {
            (true, _) => Type::Texts,
            (_, true) => Type::Numbers,
            _ => return self.fail(Code::WhenType, span, "this list mixes types", "list only texts, or only numbers"),
        };
        let codes: Vec<_> = items.iter().map(|item| item.code.as_str()).collect();
        Some(Term { of, code: format!("[{}]", codes.join(", ")), unguarded: unguarded(&items) })
    }

    fn call(&mut self, call: &FnCallExpr, receiver: Option<Term>, position: Position) -> Option<Term> {
        let span = self.span(position);
        if let ("date", [Expr::StringConstant(text, _)], None) = (call.name.as_str(), &call.args[..], &receiver) {
            return match parse_time(text) {
                Ok(time) => Some(Term::new(Type::Time, format!("({}.0)", time.as_millisecond()))),
                Err(error) => self.fail(Code::InvalidValue, span, "this date cannot be read", error),
            };
        }
        let arguments: Vec<_> = receiver.into_iter().chain(self.terms(call.args.iter())?).collect();
        self.apply(&call.name, &arguments, span)
    }

    fn apply(&mut self, name: &str, arguments: &[Term], span: Span) -> Option<Term> {
        if let ("!", [flag @ Term { of: Type::Flag, .. }]) = (name, arguments) {
            let operand = Term { code: flag.code.clone(), ..*flag }.guarded();
            return Some(Term::new(Type::Flag, format!("(!{})", operand.code)));
        }
        let typed: Vec<_> = arguments.iter().map(|term| (term.of, term.code.as_str())).collect();
        if let Some((of, code)) = functions::call(name, &typed) {
            return Some(Term { of, code, unguarded: unguarded(arguments) }.guarded());
        }
        let types: Vec<_> = arguments.iter().map(|term| term.of).collect();
        self.findings.push(functions::misuse(name, &types, span));
        None
    }
}

fn unguarded(terms: &[Term]) -> FactSet {
    terms.iter().map(|term| term.unguarded).fold(FactSet::default(), FactSet::union)
}

/// `text` as a Rhai string.
fn literal(text: &str) -> String {
    let escaped = |character: char| {
        if character.is_control() || "\"\\".contains(character) {
            format!("\\u{:04x}", u32::from(character))
        } else {
            character.to_string()
        }
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}
