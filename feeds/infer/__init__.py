"""Proposes feeds from sample messages, for `init` and `decode --infer`. Pure.

    messages ─▶ formats ─▶ topics, values ─▶ nesting ─▶ records ─▶ fields, stamps, keys, hold
                of each    one group a feed             by path    `description` joins these

`drafting` makes a feed of each group, and `pace` fits a silence rule to its readings. Whatever the
sample does not prove is told in a `Note` that is `unsure`.
"""
