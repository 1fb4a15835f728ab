# RuboCop's defaults, without the ones that it has yet to turn on.
AllCops:
  NewCops: disable
  SuggestExtensions: false
