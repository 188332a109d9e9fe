"""Reading prose: sentences, words, Markdown and claims."""
