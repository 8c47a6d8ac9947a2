"""Events, the state folded from them, and the rules that say what happens next. No I/O."""
