prompt: Finish the merge. Say how you settled each conflict.
merge: base
publish: { push: true }
