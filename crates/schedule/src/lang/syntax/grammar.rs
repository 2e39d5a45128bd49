//! The generated parser, and what its rules are called in messages.

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/goal.pest"]
pub struct Grammar;

/// Whether a rule is there only to be named in syntax errors.
#[rustfmt::skip]
pub fn is_punctuation(rule: Rule) -> bool {
    use Rule::*;
    matches!(
        rule,
        NUM_RANKS | PARAM | LET | ASSERT | IMPLEMENTS | FN | RANK | FOR | IN | IF | ELSE | SEND | RECV | COPY | REDUCE
            | EXEC | CALC | CALL | TO | FROM | INTO | ON | COST | TAG | CPU | NIC | LPAREN | RPAREN | LBRACKET
            | RBRACKET | LBRACE | RBRACE | COLON | COMMA | EQUALS | DOTS | LINE_END | EOI
            | IMPORT | ENSURE | OF | BY
    )
}

/// What could have come next, as a user would say it. What must come hides what merely may.
pub fn describe(rules: &[Rule]) -> String {
    let required = |rule: &Rule| {
        Some(match rule {
            Rule::TO => "`to`",
            Rule::FROM => "`from`",
            Rule::INTO => "`into`",
            Rule::IN => "`in`",
            Rule::OF => "`of`",
            Rule::RPAREN => "`)`",
            Rule::RBRACKET => "`]`",
            Rule::LPAREN | Rule::parameters => "`(`",
            Rule::LBRACKET => "`[`",
            Rule::LBRACE => "`{`",
            Rule::RBRACE => "`}`",
            Rule::COLON => "`:`",
            Rule::COMMA => "`,`",
            Rule::EQUALS => "`=`",
            Rule::LINE_END => "the end of the line",
            Rule::expr | Rule::iterable | Rule::prefix | Rule::operand | Rule::subscript => "an expression",
            Rule::string => "text in double quotes",
            Rule::library => "a library name",
            Rule::label => "a label",
            Rule::relation => "a statement, or a label with `:` or `requires`",
            Rule::EOI if !rules.contains(&Rule::close) => "the end of the line",
            Rule::close | Rule::piece => "a statement",
            Rule::send => "an operation",
            _ => return None,
        })
    };
    let mut names: Vec<_> = rules.iter().filter_map(required).collect();
    names.sort_unstable();
    names.dedup();
    match names.is_empty() {
        true if rules.contains(&Rule::ELSE) => "`else`".to_owned(),
        true if rules.contains(&Rule::name) => "a name".to_owned(),
        true => "the rest of the statement".to_owned(),
        false => names.join(" or "),
    }
}
