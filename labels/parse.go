package labels

import (
	"fmt"
	"math"
	"strings"
)

// ParseSelector reads a selector in Kubernetes' syntax: terms between commas, all of which must hold.
//
//	k                k is set
//	!k               k is not set
//	k=v, k==v        k is v
//	k!=v             k is not v, or is not set
//	k in (a,b)       k is a or b
//	k notin (a,b)    k is neither, or is not set
//	k<4, k>4         k is a whole number below, or above, 4
//
// Keys and values follow this package's grammar. So an empty value is an error, and a script's "rack!=$unset" does
// not select the whole fleet. Text that is empty or all white space matches everything.
func ParseSelector(text string) (Selector, error) {
	if len(text) > MaxSelectorBytes {
		return Selector{}, fmt.Errorf("the selector is %d bytes long; the limit is %d (%d KiB)", len(text), MaxSelectorBytes, MaxSelectorBytes>>10)
	}
	p := parser{rest: text, index: make(map[string]int)}
	p.advance()
	if p.token == end {
		return Selector{}, nil
	}
	if err := p.terms(); err != nil {
		return Selector{}, fmt.Errorf("selector %s: %w", quote(text), err)
	}
	return Selector{text: strings.Join(strings.Fields(text), " "), constraints: p.constraints}, nil
}

const (
	spaces  = " \t\r\n"
	symbols = "=!<>(),"
	// end is the token after the last.
	end = ""
)

// parser reads each byte once. "in" and "notin" are operators only after a key, and are words like any other elsewhere.
type parser struct {
	previous, token string
	rest            string
	constraints     []constraint
	index           map[string]int // of constraints, by key
}

func (p *parser) advance() {
	p.rest = strings.TrimLeft(p.rest, spaces)
	n := strings.IndexAny(p.rest, spaces+symbols)
	switch {
	case n < 0:
		n = len(p.rest)
	case strings.HasPrefix(p.rest, "=="), strings.HasPrefix(p.rest, "!="):
		n = 2
	case n == 0:
		n = 1
	}
	p.previous, p.token, p.rest = p.token, p.rest[:n], p.rest[n:]
}

func (p *parser) accept(token string) bool {
	if p.token != token {
		return false
	}
	p.advance()
	return true
}

func (p *parser) expected(what string) error {
	place, found := "at the start", "nothing"
	if p.previous != "" {
		place = "after " + quote(p.previous)
	}
	if p.token != end {
		found = quote(p.token)
	}
	return fmt.Errorf("expected %s %s, but found %s", what, place, found)
}

func (p *parser) terms() error {
	for {
		if err := p.term(); err != nil {
			return err
		}
		if p.token == end {
			return nil
		}
		if !p.accept(",") {
			return fmt.Errorf("%w; put a comma between terms, as in rack=r4,!gpu", p.expected("',' or the end"))
		}
	}
}

func (p *parser) term() error {
	negated := p.accept("!")
	key, err := p.word("a key", ValidateKey)
	if err != nil {
		return err
	}
	c := p.constraint(key)
	if negated {
		c.forbidden = true
		return nil
	}
	switch operator := p.token; operator {
	case ",", end:
		c.required = true
	case "=", "==", "in":
		values, err := p.operands()
		if err != nil {
			return err
		}
		c.allow(values)
	case "!=", "notin":
		values, err := p.operands()
		if err != nil {
			return err
		}
		c.ban(values)
	case "<", ">":
		p.advance()
		n, ok := wholeNumber(p.token)
		if !ok {
			return p.expected("a whole number from 0 to 2^63-1")
		}
		if _, err := p.word("a number", ValidateValue); err != nil {
			return err
		}
		if operator == "<" {
			c.bound(-1, n-1)
		} else {
			c.bound(n, math.MaxInt64)
		}
	default:
		return p.expected("=, ==, !=, in, notin, <, > or ','")
	}
	return nil
}

// operands reads an operator and what it takes: a list for "in" and "notin", else one value.
func (p *parser) operands() ([]string, error) {
	list := p.token == "in" || p.token == "notin"
	p.advance()
	if list && !p.accept("(") {
		return nil, p.expected("a list such as (a,b)")
	}
	var values []string
	for {
		value, err := p.word("a value", ValidateValue)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
		if !list || p.accept(")") {
			return values, nil
		}
		if !p.accept(",") {
			return nil, p.expected("',' or ')'")
		}
	}
}

func (p *parser) word(what string, validate func(string) error) (string, error) {
	word := p.token
	if word == end || strings.ContainsAny(word[:1], symbols) {
		return "", p.expected(what)
	}
	p.advance()
	return word, validate(word)
}

// constraint returns the entry for key, which is good until the next call.
func (p *parser) constraint(key string) *constraint {
	i, ok := p.index[key]
	if !ok {
		i = len(p.constraints)
		p.index[key] = i
		p.constraints = append(p.constraints, constraint{key: key})
	}
	return &p.constraints[i]
}
