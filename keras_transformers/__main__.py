from keras_transformers.cli import main

main()
