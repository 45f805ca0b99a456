export enum Kind {
  Folder = "folder",
}
